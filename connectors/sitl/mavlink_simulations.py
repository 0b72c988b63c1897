"""PX4 and ArduCopter in SITL. Both have their own physics, and report its true state."""

import math
import struct
import time
from abc import abstractmethod
from collections import Counter

from holeshot.connectors.autopilots.mavlink_autopilot import MavlinkAutopilot, is_autopilot
from holeshot.connectors.common.mavlink import MavlinkLink, Message, mavlink
from holeshot.connectors.common.ports import CONNECT_TIMEOUT_S, Port
from holeshot.connectors.common.workers import create_port_poller
from holeshot.connectors.sitl.ports import FaultyPort, PipePort
from holeshot.connectors.sitl.simulation import NotSimulatedError, Simulation, SitlError
from holeshot.protocol import InputError, LinkError, Odometry
from holeshot.protocol.rotations import convert_ned_quaternion, convert_ned_vector
from holeshot.protocol.units import Vector

_GROUND_STATION = (255, mavlink.MAV_COMP_ID_MISSIONPLANNER)  # ArduPilot takes RC only from 255
_BOOT_TIMEOUT_S = 90.0
_HEARTBEAT_TIMEOUT_S = 20.0
_TRUE_STATE_HZ = 100
_PILOT_INTERVAL_S = 0.02
_REQUEST_INTERVAL_S = 0.5
_METRES_PER_DEGREE = 111_195.0


class MavlinkSimulation(Simulation):
    """Shares one link: it acts as a ground station, and forwards telemetry to the connector."""

    autopilot_type: int
    true_state_message: str
    pilot_mode: int  # holds height, and needs no position
    offboard_mode: int
    land_mode: int

    def __init__(self, port: Port) -> None:
        super().__init__()
        self._link = MavlinkLink(port, Counter())
        self._link.mav.srcSystem, self._link.mav.srcComponent = _GROUND_STATION
        self._pipe = PipePort(port.name)
        self.connector_port = FaultyPort(self._pipe, port)
        self._latest: dict[str, Message] = {}
        self._origin: Vector | None = None  # north, east and up in metres, on the global grid
        self._cos_latitude = 1.0
        self._has_radio = False
        self._is_throttle_low = True
        self._sticks_sent_s = -math.inf
        self.worker = create_port_poller([port], self._poll)
        self.worker.start()
        try:
            self._verify_simulation(port.name)
            self._align_frames()
        except BaseException:
            self.worker.stop()
            self._pipe.close()
            raise
        self._is_throttle_low = not self.is_armed
        self._has_radio = True

    @abstractmethod
    def _decode_true_state(self, message: Message) -> tuple[float, float, Odometry]:
        """Return latitude and longitude in degrees, and the state with its altitude as z."""

    @abstractmethod
    def _send_sticks(self, throttle: float, roll: float, pitch: float, yaw: float) -> None: ...

    @abstractmethod
    def _send_mode(self, mode: int) -> None: ...

    def _verify_simulation(self, address: str) -> None:
        # A `udpout` peer sends nothing until it has received a datagram.
        if not self._request_until("HEARTBEAT", _HEARTBEAT_TIMEOUT_S):
            raise LinkError(f"no autopilot heartbeat received on {address}; start the SITL")
        if self._latest["HEARTBEAT"].autopilot != self.autopilot_type:
            raise InputError(f"the autopilot on {address} is not {self.name}")
        if not self._request_until(self.true_state_message, CONNECT_TIMEOUT_S, _TRUE_STATE_HZ):
            raise NotSimulatedError(address, f"it sends no {self.true_state_message}")

    def _request_until(self, message_type: str, timeout_s: float, rate_hz: float = 0) -> bool:
        message_id = getattr(mavlink, f"MAVLINK_MSG_ID_{message_type}")
        for _ in range(round(timeout_s / _REQUEST_INTERVAL_S)):
            if rate_hz:
                self._link.request_stream(message_id, rate_hz)
            else:
                self._link.mav.heartbeat_send(
                    mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, 0
                )
            if self.wait_until(lambda: message_type in self._latest, _REQUEST_INTERVAL_S):
                return True
        return False

    def _align_frames(self) -> None:
        """Anchor the true state at the estimator's current position, so that tracks fit both."""
        if not self._request_until("LOCAL_POSITION_NED", _BOOT_TIMEOUT_S, 50):
            raise SitlError(f"{self.name} had no position estimate after {_BOOT_TIMEOUT_S:g} s")
        estimate = self._latest["LOCAL_POSITION_NED"]
        latitude, longitude, state = self._decode_true_state(self._latest[self.true_state_message])
        self._cos_latitude = math.cos(math.radians(latitude))
        self._origin = (
            latitude * _METRES_PER_DEGREE - estimate.x,
            longitude * _METRES_PER_DEGREE * self._cos_latitude - estimate.y,
            state.position_m[2] + (estimate.z if self.is_armed else 0.0),
        )
        self._handle_true_state(self._latest[self.true_state_message], time.perf_counter())

    def _poll(self) -> None:
        now_s = time.perf_counter()
        for message in self._link.receive():
            message_type = message.get_type()
            if not self._latest and message_type == "HEARTBEAT" and is_autopilot(message):
                self._link.target = message.get_srcSystem(), message.get_srcComponent()
            if not self._link.is_from_target(message):
                continue
            self._latest[message_type] = message
            if message_type == self.true_state_message:
                self._handle_true_state(message, now_s)
                continue
            if message_type == "HEARTBEAT":
                self.is_armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
            self._pipe.write(message.get_msgbuf())
        if self._has_radio and now_s - self._sticks_sent_s >= _PILOT_INTERVAL_S:
            self._sticks_sent_s = now_s
            if self._is_throttle_low:
                self._send_sticks(-1.0, 0.0, 0.0, 0.0)
            else:
                self._send_sticks(*self._compute_pilot_sticks().values)

    def _handle_true_state(self, message: Message, now_s: float) -> None:
        if self._origin is None:
            return
        latitude, longitude, state = self._decode_true_state(message)
        north_m, east_m, up_m = self._origin
        position_m = (
            latitude * _METRES_PER_DEGREE - north_m,
            east_m - longitude * _METRES_PER_DEGREE * self._cos_latitude,
            state.position_m[2] - up_m,
        )
        self._add_true_state(
            now_s,
            Odometry(position_m, state.velocity_mps, state.world_from_body, state.rates_radps),
        )

    def connect_autopilot(self, skipped: Counter[str]) -> MavlinkAutopilot:
        while self._pipe.read():  # discard stale telemetry
            pass
        return MavlinkAutopilot(self.connector_port, skipped)

    def arm(self) -> None:
        self._is_throttle_low = True
        self._latest.pop("STATUSTEXT", None)
        for _ in range(round(_BOOT_TIMEOUT_S / _REQUEST_INTERVAL_S)):
            self._send_mode(self.pilot_mode)
            self._link.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
            if self.wait_until(lambda: self.is_armed, _REQUEST_INTERVAL_S):
                self._is_throttle_low = False
                return
        last_text = self._latest["STATUSTEXT"].text if "STATUSTEXT" in self._latest else "none"
        raise SitlError(
            f"{self.name} did not arm within {_BOOT_TIMEOUT_S:g} s; its last message: {last_text}"
        )

    def set_handover(self, is_on: bool) -> None:
        self.is_handed_over = is_on
        self._send_mode(self.offboard_mode if is_on else self.pilot_mode)

    def set_radio(self, is_working: bool) -> None:
        self._has_radio = is_working

    def _set_parameter(self, name: str, value: float, value_type: int) -> None:
        self._link.mav.param_set_send(*self._link.target, name.encode(), value, value_type)

    def close(self) -> None:
        if self.is_armed:
            self._send_mode(self.land_mode)
        self.worker.stop()
        self._pipe.close()


def _skip_deadband(stick: float, deadband: float) -> float:
    return math.copysign(deadband + abs(stick) * (1 - deadband), stick) if stick else 0.0


class Px4Simulation(MavlinkSimulation):
    name = "px4"
    autopilot_type = mavlink.MAV_AUTOPILOT_PX4
    true_state_message = "HIL_STATE_QUATERNION"
    pilot_mode = 2  # Altitude
    offboard_mode = 6
    land_mode = 4 | 6 << 8  # Auto, with sub-mode Land

    def _decode_true_state(self, message: Message) -> tuple[float, float, Odometry]:
        state = Odometry(
            (0.0, 0.0, message.alt / 1000),
            convert_ned_vector(message.vx / 100, message.vy / 100, message.vz / 100),
            convert_ned_quaternion(*message.attitude_quaternion),
            convert_ned_vector(message.rollspeed, message.pitchspeed, message.yawspeed),
        )
        return message.lat / 1e7, message.lon / 1e7, state

    def _send_sticks(self, throttle: float, roll: float, pitch: float, yaw: float) -> None:
        self._link.mav.manual_control_send(
            self._link.target[0],
            round(1000 * pitch),
            round(1000 * roll),
            round(500 + 500 * _skip_deadband(throttle, 0.1)),
            round(1000 * _skip_deadband(yaw, 0.1)),
            0,
        )

    def _send_mode(self, mode: int) -> None:
        sub_mode, main_mode = divmod(mode, 256)
        self._link.send_command(mavlink.MAV_CMD_DO_SET_MODE, 1, main_mode, sub_mode)

    def set_position_source(self, is_working: bool) -> None:
        satellite_count = struct.unpack("<f", struct.pack("<i", 10 if is_working else 0))[0]
        self._set_parameter("SIM_GPS_USED", satellite_count, mavlink.MAV_PARAM_TYPE_INT32)


class ArduCopterSimulation(MavlinkSimulation):
    name = "ardupilot"
    autopilot_type = mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
    true_state_message = "SIM_STATE"
    pilot_mode = 2  # AltHold
    offboard_mode = 4
    land_mode = 9

    def _decode_true_state(self, message: Message) -> tuple[float, float, Odometry]:
        state = Odometry(
            (0.0, 0.0, message.alt),
            convert_ned_vector(message.vn, message.ve, message.vd),
            convert_ned_quaternion(message.q1, message.q2, message.q3, message.q4),
            convert_ned_vector(message.xgyro, message.ygyro, message.zgyro),
        )
        return message.lat_int / 1e7, message.lon_int / 1e7, state

    def _send_sticks(self, throttle: float, roll: float, pitch: float, yaw: float) -> None:
        sticks = (
            _skip_deadband(roll, 0.04),
            _skip_deadband(-pitch, 0.04),
            _skip_deadband(throttle, 0.17),
            _skip_deadband(yaw, 0.04),
        )
        values_us = [round(1500 + 500 * stick) for stick in sticks]
        self._link.mav.rc_channels_override_send(*self._link.target, *values_us, 0, 0, 0, 0)

    def _send_mode(self, mode: int) -> None:
        self._link.send_command(mavlink.MAV_CMD_DO_SET_MODE, 1, mode)

    def set_radio(self, is_working: bool) -> None:
        """The SITL has a simulated receiver of its own, which must fail too."""
        super().set_radio(is_working)
        self._set_parameter("SIM_RC_FAIL", not is_working, mavlink.MAV_PARAM_TYPE_REAL32)

    def set_position_source(self, is_working: bool) -> None:
        self._set_parameter("SIM_GPS1_ENABLE", is_working, mavlink.MAV_PARAM_TYPE_REAL32)
