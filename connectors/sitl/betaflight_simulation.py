"""Betaflight in SITL. It has no physics, so holeshot supplies them, with a radio and a tracker."""

import math
import struct
import time
from collections import Counter
from dataclasses import replace

import numpy as np

from holeshot.connectors.autopilots.betaflight import Betaflight
from holeshot.connectors.autopilots.betaflight_setup import (
    ANGLE,
    ARM,
    MSP_OVERRIDE,
    BetaflightConfig,
)
from holeshot.connectors.autopilots.msp import Command, MspLink
from holeshot.connectors.common.mavlink import mavlink
from holeshot.connectors.common.ports import CONNECT_TIMEOUT_S, Port, UdpPort, split_address
from holeshot.connectors.common.thrust_curve import ThrustCurve
from holeshot.connectors.common.workers import PollingThread
from holeshot.connectors.sitl.ports import FaultyPort, PipePort
from holeshot.connectors.sitl.simulation import (
    PILOT_LIMITS,
    NotSimulatedError,
    Simulation,
    SitlError,
)
from holeshot.protocol import InputError, LinkError, Odometry, Pose
from holeshot.protocol.rotations import (
    convert_ned_vector,
    euler_to_quaternion,
    invert_quaternion,
    multiply_quaternions,
    quaternion_to_euler,
    rotate_vector,
)
from holeshot.protocol.units import GRAVITY_MPS2
from holeshot.simulators.builtin.quad import (
    ATTITUDE,
    POSITION,
    RATES,
    ROTOR_SPEEDS,
    ROTORS,
    VELOCITY,
    Airframe,
    Quad,
)
from holeshot.simulators.stabiliser import Stabiliser

# A 5-inch racer, the class that Betaflight's stock gains are tuned for.
_AIRFRAME = Airframe(
    mass_kg=0.7,
    thrust_to_weight=5.0,
    arm_m=0.11,
    inertia_kgm2=(3.0e-3, 3.0e-3, 5.0e-3),
    torque_per_thrust_m=-0.015,  # "props in": its rotors spin opposite to the built-in quad's
    radius_m=0.15,
)
# A rotor's angular momentum at top speed. The reaction to its changes keeps Betaflight's yaw loop,
# which has no derivative term, stable.
_ROTOR_MOMENTUM_NMS = 0.012
_YAW_RATE_PER_ROTOR_SPEED = -ROTORS[:, 2] * _ROTOR_MOMENTUM_NMS / _AIRFRAME.inertia_kgm2[2]
_MOTOR_IDLE = 0.055  # Betaflight's default
_HOVER_THROTTLE = (_AIRFRAME.thrust_to_weight**-0.5 - _MOTOR_IDLE) / (1 - _MOTOR_IDLE)
_CURVE = ThrustCurve(_HOVER_THROTTLE, 1.8)
_ROTOR_MOTORS = [3, 2, 0, 1]  # Betaflight's Quad X motor index for each of the Quad's rotors
# UDP ports and packets: src/platform/SIMULATOR in Betaflight's source.
_MOTOR_PORT = 9002
_STATE_PORT = 9003
_RADIO_PORT = 9004
_MOTOR_PACKET = struct.Struct("<4f")
_STATE_PACKET = struct.Struct("<18d")
_RADIO_PACKET = struct.Struct("<d16H")
_ENU_FROM_WORLD = euler_to_quaternion(0.0, 0.0, math.pi / 2)
_NO_GPS_DEG = 999.0  # Betaflight ignores a latitude or longitude that is out of range
_PHYSICS_STEP_S = 0.001
_MAX_CATCH_UP_S = 0.005  # a longer step on stale motor commands would upset the rate loop
_PILOT_INTERVAL_S = 0.008
_ARM_ATTEMPTS = 20
_MIN_VERSION = (26, 12)


class BetaflightSimulation(Simulation):
    """The pilot flies in acro mode, so it is also what flies after holeshot releases control."""

    name = "betaflight"

    def __init__(self, port: Port) -> None:
        super().__init__()
        link = MspLink(port, Counter())
        self._config = BetaflightConfig(link)
        board = self._config.request(Command.BOARD_INFO, 4)[:4]
        if board != b"SITL":
            name = board.decode(errors="replace")
            raise NotSimulatedError(port.name, f"its board is {name!r}, not 'SITL'")
        if self._config.version < _MIN_VERSION:
            raise InputError(
                f"the SITL of {self._config.title} has other sensor axes; use 2026.12 or later"
            )
        host = split_address(port.name)[0]
        self._motor_port = UdpPort(f"127.0.0.1:{_MOTOR_PORT}", True, Counter())
        self._state_port = UdpPort(f"{host}:{_STATE_PORT}", False, Counter())
        self._radio_port = UdpPort(f"{host}:{_RADIO_PORT}", False, Counter())
        self._tracker_port = PipePort("the simulated tracker")
        self._tracker = mavlink.MAVLink(
            self._tracker_port, 1, mavlink.MAV_COMP_ID_VISUAL_INERTIAL_ODOMETRY
        )
        self.connector_port = FaultyPort(port, port)
        self._quad = Quad(_AIRFRAME, Pose((0.0, 0.0, 0.0)))
        self._rotor_speeds = np.zeros(4)
        self._quad.step_rotors(self._rotor_speeds, 0.0)  # compile before the clock starts
        self._pilot_vehicle = replace(
            PILOT_LIMITS, max_thrust_mps2=_CURVE.max_thrust_mps2, response_s=0.06
        )
        self._stabiliser = Stabiliser(self._pilot_vehicle)
        self._modes_on: set[int] = set()
        self._has_radio = True
        self._has_tracker = True
        self._is_throttle_low = True
        self._time_s = self._sticks_sent_s = time.perf_counter()
        self._add_true_state(self._time_s, self._quad.get_true_state())
        self.worker = PollingThread(self._poll)
        self.worker.start()
        # The SITL has no RC channels, and so no settings for them, until it has received some.
        if not self.wait_until(lambda: link.request(Command.RC), CONNECT_TIMEOUT_S):
            self.close()
            raise LinkError(f"{port.name} takes no RC input on UDP port {_RADIO_PORT}")

    def _poll(self) -> None:
        time.sleep(_PHYSICS_STEP_S / 2)
        while len(packet := self._motor_port.read()) == _MOTOR_PACKET.size:
            motors = np.clip(_MOTOR_PACKET.unpack(packet), 0.0, 1.0)
            self._rotor_speeds = motors[_ROTOR_MOTORS]
            self.is_armed = bool(motors.any())
        now_s = time.perf_counter()
        dt_s = min(now_s - self._time_s, _MAX_CATCH_UP_S)
        self._time_s = now_s
        previous_velocity_mps = self._quad.state[VELOCITY].copy()
        self._step_physics(dt_s)
        state = self._quad.get_true_state()
        self._send_sensors(state, (state.velocity_mps - previous_velocity_mps) / dt_s, now_s)
        if (since_sticks_s := now_s - self._sticks_sent_s) >= _PILOT_INTERVAL_S:
            self._sticks_sent_s = now_s
            self._add_true_state(now_s, state)
            if self._has_radio:
                self._send_radio(state, since_sticks_s, now_s)
            if self._has_tracker:
                self._send_odometry(state, now_s)

    def _step_physics(self, dt_s: float) -> None:
        step_count = math.ceil(dt_s / _PHYSICS_STEP_S)
        previous_speeds = self._quad.state[ROTOR_SPEEDS].copy()
        for _ in range(step_count):
            self._quad.step_rotors(self._rotor_speeds, dt_s / step_count)
        state = self._quad.state
        state[RATES][2] += _YAW_RATE_PER_ROTOR_SPEED @ (state[ROTOR_SPEEDS] - previous_speeds)
        if state[POSITION][2] <= 0:  # rest level on the ground
            state[POSITION][2] = 0.0
            state[VELOCITY] = state[RATES] = 0.0
            yaw_rad = quaternion_to_euler(self._quad.get_true_state().world_from_body)[2]
            state[ATTITUDE] = euler_to_quaternion(0.0, 0.0, yaw_rad)

    def _send_sensors(self, state: Odometry, acceleration_mps2: np.ndarray, now_s: float) -> None:
        ax, ay, az = acceleration_mps2.tolist()
        body_from_world = invert_quaternion(state.world_from_body)
        specific_force = rotate_vector(body_from_world, (ax, ay, az + GRAVITY_MPS2))
        x, y, z, w = multiply_quaternions(_ENU_FROM_WORLD, state.world_from_body)
        self._state_port.write(
            _STATE_PACKET.pack(
                now_s,
                *convert_ned_vector(*state.rates_radps),
                *convert_ned_vector(*specific_force),
                *(w, x, -y, -z),  # as Betaflight's Gazebo plug-in sends it
                *rotate_vector(_ENU_FROM_WORLD, state.velocity_mps),
                *(_NO_GPS_DEG, _NO_GPS_DEG, state.position_m[2]),
                0.0,  # pressure, which Betaflight derives from the altitude
            )
        )

    def _send_radio(self, state: Odometry, dt_s: float, now_s: float) -> None:
        mapper = self._config.channel_mapper
        channels_us = dict.fromkeys(range(16), 1000)
        if self._is_throttle_low:
            channels_us |= mapper.get_channels_us((0.0, 0.0, 0.0), None)
        else:
            if self.is_handed_over:  # what flies if control returns to the sticks
                self._stabiliser = Stabiliser(self._pilot_vehicle)
                rates = self._stabiliser.compute_braking_rates(state, dt_s)
            else:
                rates = self._stabiliser.compute_rates(self._compute_pilot_sticks(), state, dt_s)
            throttle = _CURVE.get_throttle(rates.values[0] * _CURVE.max_thrust_mps2)
            channels_us |= mapper.get_channels_us(rates.values[1:], throttle)
        for mode, switch in self._config.switches.items():
            if mode in self._modes_on:
                channels_us[3 + switch.aux] = switch.on_us
        self._radio_port.write(_RADIO_PACKET.pack(now_s, *channels_us.values()))

    def _send_odometry(self, state: Odometry, now_s: float) -> None:
        x, y, z, w = state.world_from_body
        covariance = [0.0] * 21
        self._tracker.odometry_send(
            round(now_s * 1e6),
            mavlink.MAV_FRAME_LOCAL_NED,
            mavlink.MAV_FRAME_LOCAL_NED,
            *convert_ned_vector(*state.position_m),
            (w, x, -y, -z),
            *convert_ned_vector(*state.velocity_mps),
            *convert_ned_vector(*state.rates_radps),
            covariance,
            covariance,
        )

    def connect_autopilot(self, skipped: Counter[str]) -> Betaflight:
        while self._tracker_port.read():  # discard stale odometry
            pass
        return Betaflight(self.connector_port, _CURVE, skipped, tracker=self._tracker_port)

    def arm(self) -> None:
        """Betaflight arms only on an edge of the switch, after its boot and radio grace times."""
        self._is_throttle_low = True
        for _ in range(_ARM_ATTEMPTS):
            self._modes_on = set()
            time.sleep(0.5)
            self._modes_on = {ARM}
            if self.wait_until(lambda: self.is_armed, 0.5):
                self._stabiliser = Stabiliser(self._pilot_vehicle)
                self._is_throttle_low = False
                return
        raise SitlError(
            f"betaflight did not arm in {_ARM_ATTEMPTS} attempts; its console lists the reasons"
        )

    def _set_mode(self, mode: int, is_on: bool) -> None:
        self._modes_on = self._modes_on | {mode} if is_on else self._modes_on - {mode}

    def set_handover(self, is_on: bool) -> None:
        self.is_handed_over = is_on
        self._set_mode(MSP_OVERRIDE, is_on)

    def set_angle_mode(self, is_on: bool) -> None:
        if is_on and ANGLE not in self._config.switches:
            raise InputError("ANGLE mode is on no switch; put it on one in the Modes tab")
        self._set_mode(ANGLE, is_on)

    def set_radio(self, is_working: bool) -> None:
        self._has_radio = is_working

    def set_position_source(self, is_working: bool) -> None:
        self._has_tracker = is_working

    def close(self) -> None:
        self._modes_on = set()
        self.wait_until(lambda: not self.is_armed, 1.0)
        self.worker.stop()
        for port in (self._motor_port, self._state_port, self._radio_port, self._tracker_port):
            port.close()
