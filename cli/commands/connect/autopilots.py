"""`holeshot connect mavlink` and `betaflight`: real vehicles."""

import contextlib
import time
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from holeshot.cli import connector_runner
from holeshot.cli.connector_runner import print_status
from holeshot.cli.options import Json
from holeshot.cli.options import connector as connector_options
from holeshot.cli.options.gates import Lens
from holeshot.cli.options.groups import expand_options
from holeshot.protocol import HoleshotError, InputError, Reply

if TYPE_CHECKING:
    from holeshot.connectors.autopilots.autopilot import Autopilot
    from holeshot.connectors.autopilots.crsf import CrsfRelay
    from holeshot.connectors.autopilots.vehicle import RealVehicle
    from holeshot.connectors.common.ports import Port

app = typer.Typer()

Baud = Annotated[int, Option(min=1200, help="Of a serial port.")]
_RACING_POLICY = "corners"


@dataclass(frozen=True, kw_only=True)
class AutopilotOptions:
    """The command-line options that every firmware takes."""

    source: Annotated[str, Option("--source", metavar="SOURCE", help=connector_options.SOURCE_HELP)]
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would be sent; send no control.")
    ] = False
    calibration: Lens = None
    tilt: connector_options.Tilt = None
    size: connector_options.Size = None
    fps: connector_options.Fps = None
    camera_delay_ms: Annotated[
        float | None,
        Option(min=0, max=500, help="From exposure to image. Default: measured while you yaw."),
    ] = None
    track: connector_options.Track = None
    prior_error: connector_options.PriorError = 1.0
    laps: connector_options.Laps = None
    speed: Annotated[
        float, Option(min=0.1, max=100, metavar="M/S", help="Top speed on --track.")
    ] = 2.0
    vehicle: connector_options.VehicleFile = None
    bridge: connector_options.BridgeUrl = None
    policy: Annotated[
        str | None,
        Option(metavar="NAME[=file.py:Class|=model.onnx]", help="Default: corners, with --track."),
    ] = None
    budget_ms: connector_options.BudgetMs = None
    seconds: connector_options.Seconds = None
    as_json: Json = False


class _VehicleFlight(contextlib.ExitStack):
    """Owns one flight's resources. It validates the options before any port is opened."""

    def __init__(self, options: AutopilotOptions) -> None:
        super().__init__()
        self._options = options
        self._size = connector_options.parse_size(options.size)
        self._get_camera = connector_options.load_camera_factory(options.calibration, options.tilt)
        self._course = connector_options.load_course(
            options.track, options.laps, options.speed, options.prior_error
        )
        if self._course and (self._get_camera is None or options.tilt is None):
            raise InputError("--track needs the calibration (--camera) and its tilt (--tilt)")
        if not (options.policy or self._course):
            raise InputError(
                "a real vehicle never flies the bridge's default policy; give --policy NAME, "
                f"or --track to race with {_RACING_POLICY}"
            )
        self.skipped = Counter[str]()
        self.signal_handler = self.enter_context(connector_runner.SignalHandler())

    def open_port(self, address: str, baud: int) -> Port:
        from holeshot.connectors.common.ports import open_port

        return self.enter_context(contextlib.closing(open_port(address, baud, self.skipped)))

    def check_setup(self, autopilot: Autopilot) -> None:
        from holeshot.connectors.autopilots.autopilot import UnsafeSetupError

        if not autopilot.problems:
            print_status(f"{autopilot.title} is set up safely.")
        elif self._options.dry_run:
            print_status(str(UnsafeSetupError(autopilot.title, autopilot.problems)))
        else:
            raise UnsafeSetupError(autopilot.title, autopilot.problems)

    def fly(self, autopilot: Autopilot) -> None:
        options = self._options
        vehicle = self._start_vehicle(autopilot)
        if "sticks" not in vehicle.hello().controls:
            print_status("Without a height estimate, this vehicle accepts rates but not sticks.")
        policy = options.policy or _RACING_POLICY
        url = self.enter_context(connector_runner.connect_or_start_bridge(options.bridge, policy))
        phase = None
        is_delay_known = vehicle.camera_delay_s is not None

        def print_changes(reply: Reply) -> None:
            nonlocal phase, is_delay_known
            if not is_delay_known and vehicle.camera_delay_s is not None:
                is_delay_known = True
                print_status(f"The camera delay is {1000 * vehicle.camera_delay_s:.0f} ms.")
            if phase != (phase := vehicle.handover.phase):
                print_status(f"{time.strftime('%X')} {vehicle.get_status()}")

        config = connector_runner.ConnectorRunConfig(
            url, policy, options.budget_ms, options.seconds
        )
        try:
            tally = connector_runner.run_connector(
                vehicle, config, self.signal_handler, print_changes
            )
        finally:
            if vehicle.handover.in_control:
                print_status("holeshot is stopping: TAKE OVER.")
        connector_runner.print_result_and_exit(tally, self.skipped, None, options.as_json)

    def _start_vehicle(self, autopilot: Autopilot) -> RealVehicle:
        from holeshot.connectors.autopilots.vehicle import (
            RealVehicle,
            RealVehicleConfig,
            get_vehicle_limits,
        )
        from holeshot.connectors.cameras.capture import CameraCapture

        options = self._options
        delay_s = None if options.camera_delay_ms is None else options.camera_delay_ms / 1000
        default_limits = get_vehicle_limits(autopilot, delay_s)
        limits = connector_options.load_vehicle(options.vehicle, default_limits)
        capture_device = CameraCapture(options.source, self.skipped, self._size, options.fps)
        self.callback(capture_device.close)
        camera = self._get_camera and self._get_camera(
            *capture_device.size, capture_device.stored_size
        )
        config = RealVehicleConfig(camera, delay_s, self._course, limits, options.dry_run)
        vehicle = RealVehicle(autopilot, capture_device, config, self.skipped)
        vehicle.worker.start()
        self.callback(vehicle.close)
        return vehicle


@app.command("mavlink")
@expand_options
def connect_mavlink(
    options: AutopilotOptions,
    address: Annotated[
        str, typer.Argument(help="A serial device, udpin:HOST:PORT, udpout:... or tcp:HOST:PORT.")
    ],
    baud: Baud = 921_600,
) -> None:
    """Fly a PX4 or ArduCopter vehicle once its pilot switches to Offboard or Guided.

    Read docs/real-vehicles.md first.

    Example: holeshot connect mavlink /dev/ttyACM0 --source 0 --policy hover --dry-run
    """
    from holeshot.connectors.autopilots.mavlink_autopilot import MavlinkAutopilot

    with _VehicleFlight(options) as flight:
        autopilot = MavlinkAutopilot(flight.open_port(address, baud), flight.skipped)
        flight.check_setup(autopilot)
        flight.fly(autopilot)


@app.command("betaflight")
@expand_options
def connect_betaflight(
    options: AutopilotOptions,
    address: Annotated[str, typer.Argument(help="The MSP port: a device, or tcp:HOST:PORT.")],
    baud: Baud = 115_200,
    hover_throttle: Annotated[
        float | None,
        Option(min=0.1, max=0.9, help="As the OSD shows it. Without it, the pilot keeps throttle."),
    ] = None,
    thrust_exponent: connector_options.ThrustExponent = 1.5,
    odometry: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where a tracker sends MAVLink ODOMETRY.")
    ] = None,
    crsf: Annotated[
        tuple[str, str] | None,
        Option(metavar="RECEIVER CONTROLLER", help="Relay the radio between these two devices."),
    ] = None,
    switch_aux: Annotated[
        int, Option(min=1, max=12, help="With --crsf, this AUX channel hands over when high.")
    ] = 3,
) -> None:
    """Fly a Betaflight vehicle once its pilot switches MSP OVERRIDE on, or through a CRSF relay.

    Read docs/real-vehicles.md first.

    Example: holeshot connect betaflight /dev/ttyACM0 --source 0 --policy hover --dry-run
    """
    from holeshot.connectors.autopilots.betaflight import Betaflight
    from holeshot.connectors.autopilots.crsf import BAUD, CrsfRelay
    from holeshot.connectors.common.thrust_curve import ThrustCurve

    if options.track and not (odometry and hover_throttle):
        raise InputError("racing a --track on Betaflight needs --odometry and --hover-throttle")
    curve = ThrustCurve(hover_throttle, thrust_exponent) if hover_throttle else None
    with _VehicleFlight(options) as flight:
        msp_port = flight.open_port(address, baud)
        tracker = flight.open_port(odometry, baud) if odometry else None
        relay = None
        if crsf:
            receiver, controller = (flight.open_port(device, BAUD) for device in crsf)
            relay = CrsfRelay(receiver, controller, switch_aux, flight.skipped)
        autopilot = Betaflight(msp_port, curve, flight.skipped, relay, tracker)
        flight.check_setup(autopilot)  # before the relay makes a take-off possible
        if relay:
            relay.worker.start()
            flight.callback(_relay_until_disarmed, relay, autopilot, flight.signal_handler)
        if not curve:
            print_status("The pilot keeps the throttle; --hover-throttle gives it to holeshot.")
        flight.fly(autopilot)


def _relay_until_disarmed(
    relay: CrsfRelay, autopilot: Autopilot, signal_handler: connector_runner.SignalHandler
) -> None:
    """Keep relaying the pilot's radio. Ctrl-C ends this only if Betaflight stops responding."""
    signal_handler.target = stop_request = SimpleNamespace(stopped=False)
    settled_s = time.perf_counter() + 0.3  # by then `armed` is fresh
    has_warned = False
    while relay.worker.is_running and (autopilot.armed or time.perf_counter() < settled_s):
        now_s = time.perf_counter()
        with contextlib.suppress(HoleshotError):
            autopilot.poll(now_s)
        if now_s > settled_s:
            if stop_request.stopped and now_s - autopilot.last_status_s > 2.0:
                break
            if not has_warned:
                print_status(
                    "The pilot's radio runs through holeshot, so it stays until you disarm."
                )
            stop_request.stopped = False
            has_warned = True
        time.sleep(0.02)
    relay.worker.stop()
