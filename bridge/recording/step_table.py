"""The columns that tabular exports share: one row for each frame."""

from holeshot.bridge.recording.ground_truth import flatten_odometry
from holeshot.bridge.recording.reader import Recording, Step
from holeshot.bridge.recording.records import STAGES

ODOMETRY_COLUMNS = (
    *("x_m", "y_m", "z_m", "vx_mps", "vy_mps", "vz_mps"),
    *("qx", "qy", "qz", "qw", "wx_radps", "wy_radps", "wz_radps"),
)
TRUTH_COLUMNS = tuple(f"true_{name}" for name in ODOMETRY_COLUMNS)
IMU_COLUMNS = (*(f"gyro_{axis}_radps" for axis in "xyz"), *(f"accel_{axis}_mps2" for axis in "xyz"))
LEADING_COLUMNS = ("frame", "time_s", "captured_s", "status", "policy", "model", "kind")
_TRAILING_COLUMNS = (
    *("next_gate", "gates_seen", *ODOMETRY_COLUMNS, *IMU_COLUMNS),
    *(*(f"{stage}_ms" for stage in STAGES), "saved", "cause"),
)


def list_trailing_columns(recording: Recording) -> list[str]:
    """Return the columns after the control's values. Truth and scalars appear only if recorded."""
    truth_columns = TRUTH_COLUMNS if recording.true_trajectory else ()
    scalar_columns = [f"scalar_{name}" for name in recording.list_scalar_names()]
    return [*_TRAILING_COLUMNS, *truth_columns, *scalar_columns]


def build_step_row(recording: Recording, step: Step) -> dict[str, object]:
    """Return the known cells of a step by column, except for the control's values."""
    header = step.header
    row: dict[str, object] = {
        "frame": header.id,
        "time_s": step.time_s,
        "captured_s": header.captured_s,
        "status": "superseded",
        "next_gate": header.next_gate,
        "saved": step.saved,
    }
    if reply := step.reply:
        row |= {"status": reply.status, "policy": reply.policy, "cause": reply.cause}
        row["kind"] = reply.control.kind
        stages_s = reply.stages_s
        row |= {
            f"{name}_ms": round(1000 * stages_s[name], 4) for name in STAGES if name in stages_s
        }
    if step.turn:
        row |= {"model": step.turn.model, "gates_seen": len(step.turn.seen)}
    if header.odometry:
        row.update(zip(ODOMETRY_COLUMNS, flatten_odometry(header.odometry), strict=True))
    if header.imu:
        sample = header.imu[-1]
        row.update(zip(IMU_COLUMNS, sample.gyro_radps + sample.accel_mps2, strict=True))
    if truth := recording.true_trajectory.get_state(header.captured_s):
        row.update(zip(TRUTH_COLUMNS, flatten_odometry(truth), strict=True))
    return row | {f"scalar_{name}": value for name, value in step.scalars.items()}
