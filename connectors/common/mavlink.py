"""A MAVLink connection over a port, and decoding of state messages."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any

from pymavlink.dialects.v20 import all as mavlink  # for EKF_STATUS_REPORT and CURRENT_MODE

from holeshot.connectors.common.ports import Port
from holeshot.connectors.common.state_buffer import (
    UNKNOWN_VECTOR,
    OdometryBuffer,
    extrapolate_position,
)
from holeshot.protocol import ImuSample, Odometry
from holeshot.protocol.headers import MAX_IMU_SAMPLES
from holeshot.protocol.rotations import (
    convert_ned_quaternion,
    convert_ned_vector,
    is_attitude,
    rotate_vector,
)
from holeshot.protocol.units import Quaternion, Vector

Message = Any
RATES_AND_THRUST = mavlink.ATTITUDE_TARGET_TYPEMASK_ATTITUDE_IGNORE
_ATTITUDE_AND_THRUST = 0b111  # ignore the three body rates
_VELOCITY_AND_YAW_RATE = 0b0101_1100_0111  # ignore position, acceleration and yaw
_WORLD_FRAMES = (mavlink.MAV_FRAME_LOCAL_NED, mavlink.MAV_FRAME_LOCAL_FRD)
_BODY_FRAMES = (mavlink.MAV_FRAME_BODY_FRD, mavlink.MAV_FRAME_BODY_NED)
_HORIZONTAL_POSITION_FLAGS = mavlink.ESTIMATOR_POS_HORIZ_REL | mavlink.ESTIMATOR_POS_HORIZ_ABS
_HEIGHT_FLAGS = mavlink.ESTIMATOR_VELOCITY_VERT | mavlink.ESTIMATOR_POS_VERT_ABS
_POSITION_TIMEOUT_S = 0.3
_HEIGHT_FALLBACK_S = 0.2
_MAX_READS_PER_POLL = 64


class MavlinkLink:
    """Identifies as an onboard computer, so its heartbeat cannot mask a lost ground station."""

    def __init__(self, port: Port, skipped: Counter[str]) -> None:
        self.port = port
        self._skipped = skipped
        self.mav = mavlink.MAVLink(port, 1, mavlink.MAV_COMP_ID_ONBOARD_COMPUTER)
        self.mav.robust_parsing = True
        self.target = (0, 0)  # system and component
        self._heartbeat_sent_s = -math.inf

    def set_target(self, message: Message) -> None:
        """Address all further messages to the sender of `message`."""
        self.target = message.get_srcSystem(), message.get_srcComponent()
        self.mav.srcSystem = self.target[0]

    def is_from_target(self, message: Message) -> bool:
        """pymavlink gives a message of an unknown type the sender (0, 0), which is no target."""
        return (message.get_srcSystem(), message.get_srcComponent()) == self.target != (0, 0)

    def receive(self) -> Iterator[Message]:
        for _ in range(_MAX_READS_PER_POLL):
            if not (data := self.port.read()):
                return
            for message in self.mav.parse_buffer(data) or ():
                if message.get_type() == "BAD_DATA":
                    self._skipped["damaged MAVLink messages"] += 1
                else:
                    yield message

    def send_heartbeat_if_due(self, now_s: float) -> None:
        if now_s - self._heartbeat_sent_s >= 0.25:
            self._heartbeat_sent_s = now_s
            vehicle_type = mavlink.MAV_TYPE_ONBOARD_CONTROLLER
            autopilot = mavlink.MAV_AUTOPILOT_INVALID
            self.mav.heartbeat_send(vehicle_type, autopilot, 0, 0, mavlink.MAV_STATE_ACTIVE)

    def send_command(self, command: int, *parameters: float) -> None:
        padding = [0] * (7 - len(parameters))
        self.mav.command_long_send(*self.target, command, 0, *parameters, *padding)

    def request_stream(self, message_id: int, rate_hz: float) -> None:
        self.send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, 1e6 / rate_hz)

    def send_rates(self, rates_frd: Vector, throttle: float, mask: int = RATES_AND_THRUST) -> None:
        level = (1.0, 0.0, 0.0, 0.0)
        self.mav.set_attitude_target_send(0, *self.target, mask, level, *rates_frd, throttle)

    def send_attitude(self, world_from_body: Quaternion, throttle: float) -> None:
        x, y, z, w = world_from_body
        attitude_ned = w, *convert_ned_vector(x, y, z)
        self.mav.set_attitude_target_send(
            0, *self.target, _ATTITUDE_AND_THRUST, attitude_ned, 0, 0, 0, throttle
        )

    def send_velocity(self, velocity_mps: Vector, yaw_rate_radps: float) -> None:
        """Both arguments are in holeshot's world axes."""
        unused = (0.0, 0.0, 0.0)
        self.mav.set_position_target_local_ned_send(
            0,
            *self.target,
            mavlink.MAV_FRAME_LOCAL_NED,
            _VELOCITY_AND_YAW_RATE,
            *unused,
            *convert_ned_vector(*velocity_mps),
            *unused,
            0.0,
            -yaw_rate_radps,
        )


class Telemetry:
    """Buffers odometry and IMU samples. `to_frame_time_s` converts message timestamps."""

    def __init__(self, to_frame_time_s: Callable[[float], float], skipped: Counter[str]) -> None:
        self._to_frame_time_s = to_frame_time_s
        self._skipped = skipped
        self.odometry_buffer = OdometryBuffer()
        self.imu: deque[ImuSample] = deque(maxlen=MAX_IMU_SAMPLES)
        self.estimator_flags = _HORIZONTAL_POSITION_FLAGS | _HEIGHT_FLAGS  # until it reports them
        self._position = (-math.inf, UNKNOWN_VECTOR, UNKNOWN_VECTOR)
        self._local_position_s = -math.inf
        self._height_offset_m = 0.0  # from the height above home to the local frame's

    def add_position(self, message: Message) -> None:
        position_m = convert_ned_vector(message.x, message.y, message.z)
        velocity_mps = convert_ned_vector(message.vx, message.vy, message.vz)
        if not self.estimator_flags & _HORIZONTAL_POSITION_FLAGS:
            position_m = math.nan, math.nan, position_m[2]
            velocity_mps = math.nan, math.nan, velocity_mps[2]
        self._local_position_s = self._to_frame_time_s(message.time_boot_ms / 1e3)
        self._position = self._local_position_s, position_m, velocity_mps

    def add_height(self, message: Message) -> None:
        """Take GLOBAL_POSITION_INT. Without x and y, ArduCopter sends no LOCAL_POSITION_NED."""
        time_s = self._to_frame_time_s(message.time_boot_ms / 1e3)
        height_m = message.relative_alt / 1000
        if time_s - self._local_position_s < _HEIGHT_FALLBACK_S:
            self._height_offset_m = self._position[1][2] - height_m
        elif self.estimator_flags & _HEIGHT_FLAGS == _HEIGHT_FLAGS:  # otherwise `vz` may be 0
            position_m = math.nan, math.nan, height_m + self._height_offset_m
            self._position = time_s, position_m, (math.nan, math.nan, -message.vz / 100)

    def add_attitude(self, message: Message) -> None:
        attitude = convert_ned_quaternion(message.q1, message.q2, message.q3, message.q4)
        rates = convert_ned_vector(message.rollspeed, message.pitchspeed, message.yawspeed)
        if not (is_attitude(attitude) and math.isfinite(sum(rates))):
            self._skipped["NaN poses"] += 1
            return
        time_s = self._to_frame_time_s(message.time_boot_ms / 1e3)
        position_time_s, position_m, velocity_mps = self._position
        if abs(time_s - position_time_s) > _POSITION_TIMEOUT_S:
            position_m = velocity_mps = UNKNOWN_VECTOR
        position_m = extrapolate_position(position_m, velocity_mps, time_s - position_time_s)
        self.odometry_buffer.add(time_s, Odometry(position_m, velocity_mps, attitude, rates))

    def add_odometry(self, message: Message, rates: Vector | None = None) -> None:
        if message.frame_id not in _WORLD_FRAMES or (
            message.child_frame_id not in _WORLD_FRAMES + _BODY_FRAMES
        ):
            self._skipped["poses in axes other than NED and FRD"] += 1
            return
        attitude = convert_ned_quaternion(*message.q)
        position_m = convert_ned_vector(message.x, message.y, message.z)
        velocity_mps = convert_ned_vector(message.vx, message.vy, message.vz)
        if not (is_attitude(attitude) and math.isfinite(sum(position_m) + sum(velocity_mps))):
            self._skipped["NaN poses"] += 1
            return
        if message.child_frame_id in _BODY_FRAMES:
            velocity_mps = rotate_vector(attitude, velocity_mps)
        rates = rates or convert_ned_vector(message.rollspeed, message.pitchspeed, message.yawspeed)
        if not math.isfinite(sum(rates)):  # motion capture often omits them
            rates = (0.0, 0.0, 0.0)
        state = Odometry(position_m, velocity_mps, attitude, rates)
        self.odometry_buffer.add(self._to_frame_time_s(message.time_usec / 1e6), state)

    def add_imu(self, message: Message, signs: Vector = (1, 1, 1)) -> ImuSample | None:
        gyro = convert_ned_vector(
            signs[0] * message.xgyro, signs[1] * message.ygyro, signs[2] * message.zgyro
        )
        accel = convert_ned_vector(message.xacc, message.yacc, message.zacc)
        if not math.isfinite(sum(gyro) + sum(accel)):
            self._skipped["NaN IMU samples"] += 1
            return None
        self.imu.append(ImuSample(self._to_frame_time_s(message.time_usec / 1e6), gyro, accel))
        return self.imu[-1]
