"""PX4 and ArduCopter, controlled by body rates and thrust over MAVLink."""

import math
import time
from collections import Counter
from collections.abc import Callable

from holeshot.connectors.autopilots.autopilot import Autopilot
from holeshot.connectors.autopilots.firmwares import FIRMWARES, Parameters
from holeshot.connectors.autopilots.mavlink_monitors import (
    HoverThrottleEstimator,
    UplinkMonitor,
)
from holeshot.connectors.common.mavlink import MavlinkLink, Message, Telemetry, mavlink
from holeshot.connectors.common.ports import CONNECT_TIMEOUT_S, Port
from holeshot.connectors.common.state_buffer import SENDER_MAX_DRIFT, get_cos_tilt, has_position
from holeshot.connectors.common.thrust_curve import ThrustCurve
from holeshot.connectors.common.workers import Clock, wait_for_ports
from holeshot.protocol import Control, InputError, LinkError, Odometry
from holeshot.protocol.clock_offset import ClockOffsetEstimator
from holeshot.protocol.rotations import (
    convert_ned_vector,
    euler_to_quaternion,
    quaternion_to_euler,
    rotate_vector,
)

_MULTIROTOR_TYPES = (2, 4, 13, 14, 15, 29, 35, 43)  # MAV_TYPE
_NORMAL_STATES = (mavlink.MAV_STATE_STANDBY, mavlink.MAV_STATE_ACTIVE)
_HEARTBEAT_TIMEOUT_S = 2.5  # PX4's heartbeat is fixed at 1 Hz
_STREAMS_HZ = {
    "EXTENDED_SYS_STATE": 2,
    "ATTITUDE_TARGET": 10,
    "LOCAL_POSITION_NED": 50,
    "ATTITUDE_QUATERNION": 100,  # requested last, so its arrival confirms the other requests
}
_STICK_TIMEOUT_S = 0.5
_HOVER_STICK_RANGE = (0.35, 0.7)  # both firmwares hover at mid stick, in every manual mode
_IMU_HZ = 200
_SETTLE_S = 0.5


class MavlinkAutopilot(Autopilot):
    max_rates_radps = (math.radians(220), math.radians(220), math.radians(200))  # PX4's defaults

    def __init__(
        self,
        port: Port,
        skipped: Counter[str],
        clock: Clock = time.perf_counter,
        timeout_s: float = CONNECT_TIMEOUT_S,
        settle_s: float = _SETTLE_S,
    ) -> None:
        self.ports = [port]
        self._clock = clock
        self._timeout_s = timeout_s
        self._link = MavlinkLink(port, skipped)
        clock_offset = ClockOffsetEstimator(SENDER_MAX_DRIFT)
        self._telemetry = Telemetry(
            lambda timestamp_s: clock_offset.to_local_s(timestamp_s, clock()), skipped
        )
        self.odometry_buffer = self._telemetry.odometry_buffer
        self.imu = self._telemetry.imu
        self._uplink = UplinkMonitor(self._link)
        self._hover_estimator = HoverThrottleEstimator()
        self._heartbeat: Message = None
        self._stick_message: Message = None
        self._stick_received_s = -math.inf
        self._mode = 0
        self._is_mode_forced = False  # by a failsafe, against the pilot's choice
        self._is_airborne = False
        self.last_status_s = -math.inf
        self._version: tuple[int, ...] = ()
        self._parameters: Parameters = {}
        self.problems = []
        self._identify()
        self._read_parameters()
        self._start_streams(settle_s)

    def _identify(self) -> None:
        port_name = self._link.port.name
        if not self._poll_until(lambda: self._heartbeat):
            raise LinkError(
                f"no autopilot heartbeat received on {port_name}; check its power, the address "
                "or baud rate, and that this port uses MAVLink 2"
            )
        request = mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION
        if not self._poll_until(lambda: self._version, lambda: self._link.send_command(*request)):
            raise LinkError(
                f"the autopilot on {port_name} does not respond; check the wire to its receive "
                "pin, and that it accepts messages from an onboard computer"
            )
        self.title = f"{self._firmware.name} {'.'.join(map(str, self._version))}"

    def _read_parameters(self) -> None:
        firmware = self._firmware
        if self._version < firmware.min_version:
            raise InputError(
                f"{self.title} is unsupported, because its failsafe state cannot be read; "
                f"update to {'.'.join(map(str, firmware.min_version))} or later"
            )

        def get_missing_names() -> list[str]:
            return [name for name in firmware.parameter_names if name not in self._parameters]

        def send_request() -> None:
            for name in get_missing_names():
                self._link.mav.param_request_read_send(*self._link.target, name.encode(), -1)

        if not self._poll_until(lambda: not get_missing_names(), send_request):
            raise LinkError(
                f"{self.title} did not send {', '.join(get_missing_names())}, so holeshot "
                "cannot verify its configuration; check the link, or try another firmware version"
            )
        self.problems = list(firmware.find_problems(self._parameters))
        self.curve = ThrustCurve(self._parameters[firmware.hover_parameter])

    def _start_streams(self, settle_s: float) -> None:
        def send_request() -> None:
            for name, rate_hz in (self._firmware.streams_hz | _STREAMS_HZ).items():
                self._link.request_stream(getattr(mavlink, f"MAVLINK_MSG_ID_{name}"), rate_hz)

        if not self._poll_until(lambda: self.odometry_buffer.newest_s > -math.inf, send_request):
            raise LinkError(f"{self.title} sends no ATTITUDE_QUATERNION; wait until it has started")
        self._poll_until(lambda: False, timeout_s=settle_s)  # wait for the estimator's status
        if not has_position(self.odometry_buffer.get_state_at(self._clock())):
            self._link.request_stream(mavlink.MAVLINK_MSG_ID_HIGHRES_IMU, _IMU_HZ)
            self._poll_until(lambda: self.imu, timeout_s=_SETTLE_S)

    def _poll_until(
        self,
        condition: Callable[[], object],
        send_request: Callable[[], None] = lambda: None,
        timeout_s: float | None = None,
    ) -> bool:
        next_request_s = time.perf_counter()
        deadline_s = next_request_s + (self._timeout_s if timeout_s is None else timeout_s)
        while (now_s := time.perf_counter()) < deadline_s:
            if now_s >= next_request_s:  # a request or its response may be lost
                next_request_s = now_s + 0.5
                send_request()
            self.poll(self._clock())
            if condition():
                return True
            wait_for_ports(self.ports)
        return False

    def poll(self, now_s: float) -> None:
        self._link.send_heartbeat_if_due(now_s)
        self._uplink.send_probe_if_due(now_s)
        for message in self._link.receive():
            message_type = message.get_type()
            if self._heartbeat is None and message_type == "HEARTBEAT" and is_autopilot(message):
                self._select_firmware(message)
            if self._link.is_from_target(message):
                self._handle_message(message_type, message, now_s)

    def _select_firmware(self, heartbeat: Message) -> None:
        if heartbeat.autopilot not in FIRMWARES or heartbeat.type not in _MULTIROTOR_TYPES:
            raise InputError(
                f"{self._link.port.name} is autopilot {heartbeat.autopilot} on a vehicle of type "
                f"{heartbeat.type}; holeshot flies multirotors with PX4 or ArduCopter"
            )
        self._firmware = FIRMWARES[heartbeat.autopilot]
        self.needs_setpoint_stream = self._firmware.needs_setpoint_stream
        self._link.set_target(heartbeat)

    def _handle_message(self, message_type: str, message: Message, now_s: float) -> None:
        if message_type == "ATTITUDE_QUATERNION":
            self._telemetry.add_attitude(message)
        elif message_type == "LOCAL_POSITION_NED":
            self._telemetry.add_position(message)
        elif message_type == "HIGHRES_IMU":
            self._telemetry.add_imu(message)
        elif message_type == "GLOBAL_POSITION_INT" and message_type in self._firmware.streams_hz:
            self._telemetry.add_height(message)
        elif message_type == "TIMESYNC":
            self._uplink.handle_timesync(message)
        elif message_type == "ATTITUDE_TARGET":
            self._update_hover_throttle(message.thrust, now_s)
        elif message_type == "EXTENDED_SYS_STATE":
            self._is_airborne = message.landed_state == mavlink.MAV_LANDED_STATE_IN_AIR
        elif message_type == "CURRENT_MODE":
            self._mode = message.custom_mode
            self._is_mode_forced = message.intended_custom_mode not in (0, message.custom_mode)
        elif message_type == self._firmware.stick_message:
            self._stick_message = message
            self._stick_received_s = now_s
        elif message_type in ("ESTIMATOR_STATUS", "EKF_STATUS_REPORT"):  # their flags agree
            self._telemetry.estimator_flags = message.flags
        elif message_type == "HEARTBEAT":
            self._heartbeat = message
            self._mode = message.custom_mode
            self.last_status_s = now_s
            self.armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
        elif message_type == "AUTOPILOT_VERSION":
            self._version = tuple(message.flight_sw_version.to_bytes(4, "big")[:3])
        elif message_type == "PARAM_VALUE" and message.param_id in self._firmware.parameter_names:
            value = self._firmware.decode_parameter(message)
            self._parameters[message.param_id] = value if math.isfinite(value) else -1
            if len(self._parameters) == len(
                self._firmware.parameter_names
            ):  # it may have just changed
                self.problems = list(self._firmware.find_problems(self._parameters))

    def _update_hover_throttle(self, throttle: float, now_s: float) -> None:
        is_pilot_flying = self._is_airborne and not self._firmware.is_offboard_mode(self._mode)
        state = self.get_state(now_s) if is_pilot_flying else None
        if hover_throttle := self._hover_estimator.add_sample(throttle, state):
            self.curve = ThrustCurve(hover_throttle)

    def get_switch_state(self, now_s: float) -> bool | None:
        """Return None during a firmware failsafe, when the mode is not the pilot's choice.

        PX4 re-enters Offboard by itself when setpoints resume, which is not a handover.
        """
        if self._get_firmware_fault(now_s):
            return None
        return self._firmware.is_offboard_mode(self._mode)

    def _get_firmware_fault(self, now_s: float) -> str | None:
        if now_s - self.last_status_s > _HEARTBEAT_TIMEOUT_S:
            return "no heartbeat from the autopilot"
        if now_s - self._uplink.confirmed_s > self._parameters[self._firmware.timeout_parameter]:
            return "the link to the autopilot is interrupted"
        is_normal = self._heartbeat.system_status in _NORMAL_STATES and not self._is_mode_forced
        if self.armed and not is_normal:
            return "the autopilot is in a failsafe of its own"
        return None

    def get_blocking_fault(self, now_s: float) -> str | None:
        return self._get_firmware_fault(now_s) or next(iter(self.problems), None)

    def get_handover_fault(self, now_s: float) -> str | None:
        stick = None
        if now_s - self._stick_received_s < _STICK_TIMEOUT_S:
            stick = self._firmware.decode_throttle_stick(
                self._stick_message, self._version, self._parameters
            )
        if stick is None:
            return "the autopilot reports no throttle stick, so no pilot can take over"
        if not _HOVER_STICK_RANGE[0] <= stick <= _HOVER_STICK_RANGE[1]:
            return f"the throttle stick is at {stick:.0%}; hold it near the centre"
        return None

    def _get_throttle(self, thrust_mps2: float) -> float:
        throttle = self.curve.get_throttle(thrust_mps2)
        state = self.get_state(self._clock())
        if state and self._firmware.has_angle_boost(self._parameters):
            throttle *= min(max(get_cos_tilt(state), 0.1), 1.0)  # the limits are ArduCopter's
        return throttle

    def send(self, rates: Control, thrust_mps2: float, now_s: float) -> None:
        self._link.send_rates(
            convert_ned_vector(*rates.values[1:]), self._get_throttle(thrust_mps2)
        )

    def format_command(self, rates: Control, thrust_mps2: float) -> str:
        roll, pitch, yaw = convert_ned_vector(*rates.values[1:])
        return (
            f"SET_ATTITUDE_TARGET thrust {self._get_throttle(thrust_mps2):.2f}, "
            f"FRD rates {roll:+.2f} {pitch:+.2f} {yaw:+.2f} rad/s"
        )

    def send_native(self, control: Control, thrust_mps2: float, state: Odometry | None) -> bool:
        if control.kind == "attitude":
            attitude = euler_to_quaternion(*control.values[1:])
            self._link.send_attitude(attitude, self._get_throttle(thrust_mps2))
            return True
        can_track = has_position(state) and self._firmware.can_hold_position(self._mode)
        if state is None or control.kind != "velocity" or not can_track:
            return False
        heading = euler_to_quaternion(0.0, 0.0, quaternion_to_euler(state.world_from_body)[2])
        self._link.send_velocity(rotate_vector(heading, control.values[:3]), control.values[3])
        return True


def is_autopilot(heartbeat: Message) -> bool:
    """Ground stations, cameras and gimbals also send heartbeats."""
    return heartbeat.autopilot != mavlink.MAV_AUTOPILOT_INVALID and (
        heartbeat.type != mavlink.MAV_TYPE_GCS
    )
