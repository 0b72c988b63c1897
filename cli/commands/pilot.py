"""`holeshot pilot`."""

from pathlib import Path
from typing import Annotated

import typer

from holeshot.cli.options import Seed
from holeshot.cli.options import race as race_options

app = typer.Typer()


@app.command()
def pilot(
    track: Annotated[str, typer.Option(metavar="NAME|FILE")] = "stadium-1",
    laps: Annotated[int, typer.Option(min=1, max=1000)] = 2,
    seed: Seed = 0,
    light: Annotated[float, typer.Option(min=0, max=1)] = 1.0,
    vehicle: race_options.VehicleFile = None,
    camera: race_options.CameraSpec = None,
    tilt: race_options.Tilt = None,
    device: Annotated[
        str | None,
        typer.Option(
            "--input",
            metavar="NAME",
            help="keyboard, or part of a device's name. Default: the first device, if any.",
        ),
    ] = None,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Learn the axes again. A new device always does.")
    ] = False,
    scripted: Annotated[
        str | None,
        typer.Option(metavar="PILOT", help="novice, intermediate or expert flies, with no window."),
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A log for `holeshot dataset sticks`.")
    ] = None,
) -> None:
    """Fly the built-in simulator with a radio transmitter, a gamepad or the keyboard.

    Keys: W and S climb and sink, A and D yaw, the arrows tilt, Shift gives full stick, Escape ends.

    Example: holeshot pilot --track stadium-3 --record me.mcap
    """
    from holeshot.evaluation.remote_recording import RemoteRecording
    from holeshot.simulators.builtin.simulator import create_simulator
    from holeshot.simulators.race import Rules
    from holeshot.simulators.tracks import load_track
    from holeshot.training.sticks.manual_flight import fly_in_window, fly_scripted

    if record:
        RemoteRecording(record)  # refuses a file that exists
    setup = race_options.load_vehicle_setup(vehicle, camera, tilt)
    simulator = create_simulator(
        load_track(track), Rules(laps, seed, light=light, may_skip=3), setup
    )
    if scripted:
        fly_scripted(simulator, scripted, record)
    else:
        calibrations = Path(typer.get_app_dir("holeshot")) / "transmitters"
        fly_in_window(simulator, device, calibrations, calibrate, record)
    race = simulator.race
    timing = race.timing
    times = ", ".join(f"{lap_s:.2f} s" for lap_s in timing.lap_times_s) or "none"
    print(
        f"{'finished' if timing.finished else race.reason or 'stopped'}: {timing.gates_passed} of "
        f"{timing.gates_total} gates, top speed {3.6 * race.top_speed_mps:.0f} km/h, laps: {times}"
    )
    raise typer.Exit(timing.gates_passed < timing.gates_total)
