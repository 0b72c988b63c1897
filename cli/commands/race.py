"""`holeshot race`."""

import importlib.util
import json
import re
import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from holeshot.cli.options import Json, Seed
from holeshot.cli.options import race as race_options
from holeshot.protocol import InputError, Reply

if TYPE_CHECKING:
    from holeshot.evaluation.races import RaceResult
    from holeshot.evaluation.remote_recording import RemoteRecording
    from holeshot.simulators.base import SimulatorBase

app = typer.Typer()
_MAX_PRINTED_CAUSES = 9


class SimulatorName(StrEnum):
    builtin = "builtin"
    mujoco = "mujoco"
    pyflyt = "pyflyt"


@app.command()
def race(
    track: Annotated[
        str,
        Option(
            metavar="NAME|FILE",
            help="circle, eight, s-shape, split-s, stadium-N, generated, mixed.",
        ),
    ] = "circle",
    policy: Annotated[
        str | None,
        Option(metavar="NAME[=file.py:Class|=model.onnx]", help="Default: the bridge's, corners."),
    ] = None,
    laps: race_options.Laps = None,
    runs: race_options.Runs = 1,
    seed: Seed = 0,
    speed: race_options.Speed = None,
    light: Annotated[float, Option(min=0, max=1, help="Odometry drifts more in the dark.")] = 1.0,
    prior_error: race_options.PriorError = None,
    no_odometry: race_options.NoOdometry = False,
    move_gate: race_options.MoveGate = 0.0,
    vehicle: race_options.VehicleFile = None,
    camera: race_options.CameraSpec = None,
    tilt: race_options.Tilt = None,
    conditions: race_options.Conditions = race_options.ConditionsName.ideal,
    depth: Annotated[bool, Option("--depth", help="Send a depth image with each frame.")] = False,
    sim: Annotated[
        SimulatorName, Option(help="MuJoCo needs the mujoco extra; PyFlyt, `make pyflyt`.")
    ] = SimulatorName.builtin,
    bridge: race_options.BridgeUrl = None,
    lockstep: Annotated[
        bool, Option("--lockstep", help="Wait for each reply: repeatable, and faster.")
    ] = False,
    record: Annotated[Path | None, Option(metavar="FILE", help="Record to this .mcap.")] = None,
    lossy: Annotated[bool, Option("--lossy", help="Record frames as JPEG.")] = False,
    as_json: Json = False,
) -> None:
    """Fly a simulated drone round a track by its camera, through a bridge.

    Example: holeshot race --track split-s --prior-error 0.5 --runs 5 --lockstep
    """
    from holeshot.evaluation.races import create_simulator, validate_race
    from holeshot.simulators.race import Rules
    from holeshot.simulators.tracks import load_track_for_seed

    rules = Rules(
        laps,
        seed,
        speed,
        light,
        prior_error,
        not no_odometry,
        move_gate,
        conditions=conditions.value,
        depth=depth,
    )
    setup = race_options.load_vehicle_setup(vehicle, camera, tilt)
    validate_race(load_track_for_seed(track, seed), rules, setup)
    if sim is SimulatorName.pyflyt and not importlib.util.find_spec("PyFlyt"):
        raise InputError("PyFlyt is not installed; run `make pyflyt` in holeshot's directory")
    recording = None
    if record:
        from holeshot.evaluation.remote_recording import RemoteRecording

        recording = RemoteRecording(record, lossy, own_bridge=not bridge)
    policy_name = policy and policy.partition("=")[0]
    policies = [policy] if policy else [] if bridge else ["corners"]
    serve_arguments = recording.serve_arguments if recording else []
    with race_options.open_bridge(bridge, policies, *serve_arguments) as url:
        finished_count = 0
        for run_seed in range(seed, seed + runs):
            simulator = create_simulator(
                sim, load_track_for_seed(track, run_seed), replace(rules, seed=run_seed), setup
            )
            result = _run_with_progress(simulator, url, policy_name, lockstep, recording)
            finished_count += result.finished
            print(json.dumps(result.to_json()) if as_json else _format_result(result), flush=True)
    if runs > 1 and not as_json:
        print(f"{finished_count} of {runs} runs finished.")
    raise typer.Exit(0 if finished_count == runs else 1)


def _run_with_progress(
    simulator: SimulatorBase,
    url: str,
    policy: str | None,
    lockstep: bool,
    recording: RemoteRecording | None,
) -> RaceResult:
    from holeshot.evaluation.races import run_race
    from holeshot.training.progress import report_progress

    timing = simulator.race.timing
    printed_causes: set[str] = set()
    hooks: dict[str, Any] = {}
    if recording:
        hooks["on_connect"] = lambda client: recording.start(url, client)
        hooks["on_done"] = lambda client: _print_status(recording.finish())
    with report_progress(f"{simulator.race.track.name}: gates", timing.gates_total) as advance:
        shown_gate_count = 0

        def show_progress(reply: Reply) -> None:
            nonlocal shown_gate_count
            if recording:
                recording.follow_flight()
            if timing.next_gate > shown_gate_count:
                advance(timing.next_gate - shown_gate_count, f"{simulator.time_s:.1f} s")
                shown_gate_count = timing.next_gate
            # A cause that holds a running count is printed once.
            cause = re.sub(r"\d+ of \d+", "", reply.cause or "")
            is_new = cause and reply.status != "late" and cause not in printed_causes
            if is_new and len(printed_causes) < _MAX_PRINTED_CAUSES:
                printed_causes.add(cause)
                _print_status(f"At {simulator.time_s:.1f} s: {reply.cause}")

        return run_race(simulator, url, policy, show_progress, lockstep=lockstep, **hooks)


def _print_status(message: str) -> None:
    print(message, file=sys.stderr)


def _format_result(result: RaceResult) -> str:
    outcome = f"finished in {result.time_s:.2f} s" if result.finished else result.reason
    laps = ", ".join(f"{lap_s:.2f} s" for lap_s in result.lap_times_s) or "none"
    latency = result.latency_ms
    return (
        f"{result.track}, {result.policy}, seed {result.seed}: {outcome}\n"
        f"  gates    {result.gates_passed} of {result.gates_total}, "
        f"at up to {result.top_speed_mps:.1f} m/s\n"
        f"  laps     {laps}\n"
        f"  latency  {latency['p50']:.2f} ms median, {latency['p99']:.2f} ms p99; "
        f"{result.late_frames} of {result.frames} frames late"
    )
