"""Manual or scripted flight in the built-in simulator, with optional recording."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from holeshot.bridge.flights.events import FrameReceived
from holeshot.bridge.recording.recorder import FLUSH_FRAME_COUNT, create_recording_file
from holeshot.bridge.recording.records import EndRecord, PolicyResultRecord, StartRecord
from holeshot.bridge.recording.writer import FlightWriter
from holeshot.evaluation.race_reporter import build_race_result
from holeshot.protocol import Control, Frame, Reply
from holeshot.protocol.deadline import FAILSAFE
from holeshot.protocol.headers import FrameHeader
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.training.progress import report_progress
from holeshot.training.sticks.capture import capture_frame
from holeshot.training.sticks.pilots import ScriptedPilot, get_pilot_profile

PILOT_PREFIX = "pilot:"  # marks a recording whose odometry is the true state
_RESULT_DISPLAY_S = 1.5
StickSource = Callable[[Frame], Control | str]  # a string is the reason why there are no sticks


def fly_scripted(simulator: Simulator, name: str, record: Path | None = None) -> None:
    pilot = ScriptedPilot(simulator.race.track, get_pilot_profile(name), simulator.rules.seed)
    timing = simulator.race.timing
    with report_progress("gates", timing.gates_total) as advance:
        reported_gate_count = 0

        def read_sticks(_frame: Frame) -> Control:
            nonlocal reported_gate_count
            advance(timing.next_gate - reported_gate_count)
            reported_gate_count = timing.next_gate
            return pilot.fly(simulator.quad.get_true_state(), 1 / simulator.fps)

        fly_manually(simulator, read_sticks, f"scripted {name}", record)


def fly_in_window(
    simulator: Simulator,
    device_name: str | None,
    directory: Path,
    recalibrate: bool,
    record: Path | None,
) -> None:
    """Fly with an input device. See `open_device` for `device_name` and the next two."""
    from holeshot.connectors.transmitter.devices import open_device
    from holeshot.connectors.transmitter.window import Window, WindowClosedError

    race = simulator.race
    dt_s = 1 / simulator.fps
    with Window(simulator.fps) as window, suppress(WindowClosedError):
        device = open_device(window, device_name, directory, recalibrate)
        while isinstance(message := device.read(dt_s), str):
            window.show(capture_frame(simulator).image, message)
        failsafe_message = ""

        def read_sticks(frame: Frame) -> Control | str:
            nonlocal failsafe_message
            passed = f"{race.timing.gates_passed}/{race.timing.gates_total} gates"
            speed_kmph = 3.6 * abs(complex(*simulator.quad.get_true_state().velocity_mps[:2]))
            window.show(
                frame.image,
                f"{frame.captured_s:.1f} s  {passed}  {speed_kmph:.0f} km/h  {failsafe_message}",
            )
            sticks = device.read(dt_s)
            failsafe_message = f"FAILSAFE: {sticks}" if isinstance(sticks, str) else ""
            return sticks

        fly_manually(simulator, read_sticks, device.name, record)
        last_image = capture_frame(simulator).image
        for _ in range(round(_RESULT_DISPLAY_S * simulator.fps)):
            window.show(last_image, build_race_result(simulator).description)


def fly_manually(
    simulator: Simulator, read_sticks: StickSource, name: str, record: Path | None
) -> None:
    """Run the race, applying the failsafe whenever `read_sticks` returns no sticks."""
    policy = PILOT_PREFIX + name
    with _open_recording(simulator, policy, record) as record_step:
        frame_id = 0
        while not simulator.done:
            frame = capture_frame(simulator)
            frame_id += 1
            sticks = read_sticks(frame)
            if isinstance(sticks, str):
                reply = Reply(frame_id, FAILSAFE, "failsafe", policy, cause=sticks)
            else:
                reply = Reply(frame_id, sticks, "ok", policy)
            record_step(frame, reply)
            simulator.apply(reply)
            simulator.advance(1 / simulator.fps)


@contextmanager
def _open_recording(
    simulator: Simulator, policy: str, path: Path | None
) -> Iterator[Callable[[Frame, Reply], None]]:
    """Yield a function that records one step. Images are JPEG: the log can be rendered again."""
    if path is None:
        yield lambda _frame, _reply: None
        return
    hello = replace(simulator.hello(), lockstep=True, odometry=True)
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    frame_count = 0

    def record_step(frame: Frame, reply: Reply) -> None:
        nonlocal frame_count
        height, width, _ = frame.image.shape
        header = FrameHeader(reply.frame_id, width, height, captured_s=frame.captured_s)
        header.odometry = simulator.quad.get_true_state()
        header.imu = frame.imu
        header.next_gate = frame.next_gate
        writer.write_frame(FrameReceived(header.id, header, frame.image.data.cast("B"), 0.0), True)
        if reply.status == "ok":
            writer.write_policy_result(
                PolicyResultRecord(header, policy, 1, control=reply.control), None
            )
        writer.write_reply(reply)
        frame_count += 1
        if frame_count % FLUSH_FRAME_COUNT == 0:
            writer.flush()

    with create_recording_file(path)[1] as file:
        writer = FlightWriter(
            file, StartRecord(hello, 1, 1 / hello.fps, policy, started, lossy=True)
        )
        try:
            yield record_step
        finally:
            writer.write_event(build_race_result(simulator))
            writer.finish(EndRecord(frame_count, frame_count, 0))
