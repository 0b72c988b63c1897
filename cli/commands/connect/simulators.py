"""`holeshot connect airsim`, `unrealcv` and `aigp`."""

import contextlib
import math
from collections import Counter
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from holeshot.cli import connector_runner
from holeshot.cli.options import Json, Seed
from holeshot.cli.options import connector as connector_options
from holeshot.protocol import InputError

if TYPE_CHECKING:
    from holeshot.clients import Tally

app = typer.Typer()
_MAX_AIGP_ATTEMPTS = 4  # each failed attempt corrects at least one axis
_DEFAULT_POLICIES = ("corners", connector_runner.IMAGE_ONLY_POLICY)
Triple = tuple[float, float, float]
Hover = Annotated[float, Option(min=0.1, max=0.9, help="The throttle that holds height.")]


class Axis(StrEnum):
    x = "x"
    y = "y"
    minus_x = "-x"
    minus_y = "-y"


_NORMALS = {
    "x": (1.0, 0.0, 0.0),
    "y": (0.0, -1.0, 0.0),
    "-x": (-1.0, 0.0, 0.0),
    "-y": (0.0, 1.0, 0.0),
}


@app.command()
def airsim(
    address: Annotated[str, typer.Argument(help="HOST[:PORT] of its API.")] = "127.0.0.1:41451",
    bridge: connector_options.BridgeUrl = None,
    policy: connector_options.Policy = None,
    vehicle_name: Annotated[str | None, Option(help="Default: the first, or drone_1.")] = None,
    camera_name: Annotated[str | None, Option(help="Default: the front one, or fpv_cam.")] = None,
    gates: Annotated[str, Option(metavar="REGEX", help="The gates' object names.")] = "Gate.*",
    gate_size: Annotated[
        float | None, Option(min=0.05, max=50, metavar="M", help="Default: 1.6 m times its scale.")
    ] = None,
    gate_axis: Annotated[Axis, Option(help="The gate object's axis that is flown along.")] = Axis.y,
    track: connector_options.Track = None,
    prior_error: connector_options.PriorError = 1.0,
    laps: connector_options.Laps = None,
    speed: connector_options.Speed = None,
    level: Annotated[str | None, Option(help="Load this level first.")] = None,
    tier: Annotated[int | None, Option(min=1, max=3, help="Start a Racing Lab race.")] = None,
    hover_throttle: Hover = 0.59,
    vehicle: connector_options.VehicleFile = None,
    fps: Annotated[float, Option(min=0.1, max=1000, help="At most, in real time.")] = 60.0,
    depth: Annotated[bool, Option("--depth", help="Send depth with each frame.")] = False,
    lockstep: connector_options.Lockstep = False,
    budget_ms: connector_options.BudgetMs = None,
    seconds: connector_options.Seconds = None,
    as_json: Json = False,
) -> None:
    """Fly in AirSim, Colosseum, Cosys-AirSim or the Drone Racing Lab.

    Example: holeshot connect airsim --level Soccer_Field_Easy --tier 1 --lockstep
    """
    from holeshot.connectors.airsim.drone import RealTimeDrone, SteppedDrone
    from holeshot.connectors.airsim.scene_discovery import GateNamePattern
    from holeshot.connectors.airsim.session import AirSimConfig, create_vehicle
    from holeshot.connectors.common.thrust_curve import ThrustCurve

    curve = ThrustCurve(hover_throttle)
    config = AirSimConfig(
        address=address,
        vehicle_name=vehicle_name,
        camera_name=camera_name,
        gates=GateNamePattern(gates, gate_size, _NORMALS[gate_axis]),
        course=connector_options.load_course(track, laps, speed, prior_error),
        laps=laps or 1,
        speed_mps=speed,
        level=level,
        tier=tier,
        fps=fps,
        depth=depth,
        curve=curve,
        vehicle=connector_options.load_vehicle(vehicle, create_vehicle(curve)),
    )
    with contextlib.ExitStack() as stack:
        signal_handler = stack.enter_context(connector_runner.SignalHandler())
        url = stack.enter_context(
            connector_runner.connect_or_start_bridge(bridge, policy, *_DEFAULT_POLICIES)
        )
        drone = (SteppedDrone if lockstep else RealTimeDrone)(config, Counter())
        stack.callback(drone.close)
        run_config = connector_runner.ConnectorRunConfig(url, policy, budget_ms, seconds, lockstep)
        tally = _run_race(drone, run_config, signal_handler)
        connector_runner.print_result_and_exit(tally, drone.skipped, drone.progress, as_json)


@app.command()
def unrealcv(
    address: Annotated[str, typer.Argument(help="HOST[:PORT] of the game.")] = "127.0.0.1:9000",
    bridge: connector_options.BridgeUrl = None,
    policy: connector_options.Policy = None,
    camera_id: Annotated[int, Option(min=0, help="0 spawns a camera at the player.")] = 0,
    size: connector_options.Size = None,
    fov: Annotated[float | None, Option(min=1, max=170, metavar="DEG", help="Horizontal.")] = None,
    tilt: connector_options.Tilt = None,
    track: Annotated[
        str | None, Option(metavar="NAME|FILE", help="The scene's gates. Default: fly freely.")
    ] = None,
    origin: Annotated[
        Triple, Option(metavar="X Y Z", help="The track's origin in the scene, in centimetres.")
    ] = (0.0, 0.0, 0.0),
    prior_error: Annotated[
        float, Option(min=0, max=100, metavar="M", help="Move each prior by up to this much.")
    ] = 1.0,
    laps: connector_options.Laps = None,
    speed: connector_options.Speed = None,
    seed: Seed = 0,
    fps: Annotated[float, Option(min=1, max=1000, help="Of simulated time.")] = 60.0,
    lockstep: Annotated[
        bool, Option("--lockstep/--real-time", help="Real time needs a game that keeps up.")
    ] = True,
    budget_ms: connector_options.BudgetMs = None,
    seconds: connector_options.Seconds = None,
    as_json: Json = False,
) -> None:
    """Move the camera of an UnrealCV scene with holeshot's flight model.

    Example: holeshot connect unrealcv --track hall.toml --size 640x360 --fov 110 --tilt 20
    """
    from holeshot.connectors.unrealcv import (
        CameraMount,
        FreeFlight,
        UnrealCvConnection,
        UnrealCvEnvironment,
        UnrealCvRace,
    )
    from holeshot.simulators.race import Rules
    from holeshot.simulators.tracks import load_track

    loaded_track = track and load_track(track)
    mount = CameraMount(
        camera_id, connector_options.parse_size(size), fov, math.radians(tilt or 0), origin
    )
    with contextlib.ExitStack() as stack:
        signal_handler = stack.enter_context(connector_runner.SignalHandler())
        connection = stack.enter_context(contextlib.closing(UnrealCvConnection(address)))
        environment = UnrealCvEnvironment(connection, mount, Counter())
        stack.callback(environment.close)
        rules = Rules(laps, seed, speed, prior_error_m=prior_error)
        flight = (
            UnrealCvRace(environment, loaded_track, rules, fps)
            if loaded_track
            else FreeFlight(environment, fps)
        )
        url = stack.enter_context(
            connector_runner.connect_or_start_bridge(bridge, policy, *_DEFAULT_POLICIES)
        )
        run_config = connector_runner.ConnectorRunConfig(url, policy, budget_ms, seconds, lockstep)
        tally = _run_race(flight, run_config, signal_handler)
        connector_runner.print_result_and_exit(tally, flight.skipped, flight.progress, as_json)


@app.command()
def aigp(
    listen: Annotated[str, Option(metavar="HOST:PORT", help="For MAVLink.")] = "127.0.0.1:14550",
    video: Annotated[str, Option(metavar="HOST:PORT", help="For the camera.")] = "127.0.0.1:5600",
    bridge: connector_options.BridgeUrl = None,
    policy: connector_options.Policy = None,
    track: connector_options.Track = None,
    prior_error: connector_options.PriorError = 1.0,
    speed: connector_options.Speed = None,
    no_odometry: Annotated[
        bool, Option("--no-odometry", help="Withhold it, as the second round does.")
    ] = False,
    reset: Annotated[bool, Option("--reset", help="Reset the simulator first.")] = False,
    rate_mask: Annotated[int, Option(min=0, max=255, help="128 before build 3390.")] = 144,
    rate_gains: Annotated[
        Triple | None,
        Option(metavar="R P Y", help="Multiply the sent rates. Default: by --rate-mask."),
    ] = None,
    gyro_signs: Annotated[
        Triple, Option(metavar="R P Y", help="Multiply the gyro, to make it forward, right, down.")
    ] = (-1.0, -1.0, -1.0),
    hover_throttle: Hover = 0.27,
    thrust_exponent: connector_options.ThrustExponent = 1.55,
    vehicle: connector_options.VehicleFile = None,
    camera_delay_ms: connector_options.CameraDelayMs = 38.0,
    wait: Annotated[float, Option(min=0, metavar="S", help="For the simulator.")] = 60.0,
    budget_ms: connector_options.BudgetMs = None,
    seconds: connector_options.Seconds = None,
    as_json: Json = False,
) -> None:
    """Race in the AI Grand Prix simulator. Start this first, and then the race.

    Example: holeshot connect aigp --speed 8
    """
    from holeshot.connectors.aigp.config import AigpConfig, create_vehicle
    from holeshot.connectors.aigp.drone import AigpDrone
    from holeshot.connectors.common.ports import UdpPort
    from holeshot.connectors.common.thrust_curve import ThrustCurve

    if not all(abs(value) <= 10 for value in (*(rate_gains or ()), *gyro_signs)):
        raise InputError("--rate-gains and --gyro-signs must be from -10 to 10")
    curve = ThrustCurve(hover_throttle, thrust_exponent)
    skipped = Counter[str]()
    config = AigpConfig(
        course=connector_options.load_course(track, 1, speed, prior_error),
        speed_mps=speed,
        odometry=not no_odometry,
        reset=reset,
        rate_mask=rate_mask,
        rate_gains=rate_gains,
        gyro_signs=gyro_signs,
        curve=curve,
        vehicle=connector_options.load_vehicle(vehicle, create_vehicle(curve)),
        camera_delay_s=camera_delay_ms / 1000,
        wait_s=wait,
    )
    with contextlib.ExitStack() as stack:
        signal_handler = stack.enter_context(connector_runner.SignalHandler())
        url = stack.enter_context(
            connector_runner.connect_or_start_bridge(bridge, policy, *_DEFAULT_POLICIES)
        )
        control, video_port = (
            stack.enter_context(contextlib.closing(UdpPort(address, True, skipped)))
            for address in (listen, video)
        )
        connector_runner.print_status(
            f"Waiting for the simulator on UDP {control.name} and {video_port.name}."
        )
        run_config = connector_runner.ConnectorRunConfig(url, policy, budget_ms, seconds)
        for _ in range(_MAX_AIGP_ATTEMPTS):
            with contextlib.closing(AigpDrone(control, video_port, config, skipped)) as drone:
                drone.worker.start()
                tally = _run_race(drone, run_config, signal_handler)
            if drone.sign_correction is None or drone.stopped:
                break
            signal_handler.target = None
            config = config.with_corrected_signs(drone.sign_correction)
            connector_runner.print_status(
                "The camera contradicts the assumed signs. Resetting, with "
                "--rate-gains {:g} {:g} {:g} ".format(*config.get_rate_gains())
                + "--gyro-signs {:g} {:g} {:g}.".format(*config.gyro_signs)
            )
        connector_runner.print_result_and_exit(tally, skipped, drone.progress, as_json)


def _run_race(
    drone: Any,
    run_config: connector_runner.ConnectorRunConfig,
    signal_handler: connector_runner.SignalHandler,
) -> Tally:
    hello = drone.hello()
    gates = f"{len(hello.course.gates)} gates" if hello.course else "no gates (see --track)"
    odometry = "odometry" if hello.odometry else "no odometry"
    connector_runner.print_status(
        f"{hello.name}: {hello.camera.width}x{hello.camera.height}, {gates}, {odometry}."
    )
    run_config = replace(
        run_config, policy=connector_runner.select_policy(run_config.url, run_config.policy, hello)
    )
    return connector_runner.run_connector(drone, run_config, signal_handler)
