"""Betaflight in acro mode, controlled by MSP override or through the CRSF relay."""

import math
import struct
import time
from collections import Counter, deque

from holeshot.connectors.autopilots.autopilot import STATE_TIMEOUT_S, Autopilot
from holeshot.connectors.autopilots.betaflight_setup import (
    ANGLE,
    ARM,
    MSP_OVERRIDE,
    BetaflightConfig,
)
from holeshot.connectors.autopilots.crsf import CrsfRelay
from holeshot.connectors.autopilots.msp import Command, MspLink
from holeshot.connectors.common.mavlink import MavlinkLink, Telemetry
from holeshot.connectors.common.ports import CONNECT_TIMEOUT_S, Port
from holeshot.connectors.common.state_buffer import SENDER_MAX_DRIFT, UNKNOWN_VECTOR, OdometryBuffer
from holeshot.connectors.common.thrust_curve import ThrustCurve
from holeshot.connectors.common.workers import Clock, wait_for_ports
from holeshot.protocol import Control, LinkError, Odometry
from holeshot.protocol.clock_offset import ClockOffsetEstimator
from holeshot.protocol.rotations import euler_to_quaternion

_FAILSAFE = 27
# In these modes a stick does not mean a body rate.
_NON_ACRO_MODES = {
    ANGLE: "ANGLE",
    2: "HORIZON",
    3: "ALTHOLD",
    6: "HEADFREE",
    11: "POSHOLD",
    35: "FLIP OVER AFTER CRASH",
    46: "GPS RESCUE",
    47: "ACRO TRAINER",
}
_POLL_INTERVALS_S = {Command.ATTITUDE: 0.01, Command.STATUS_EX: 0.04, Command.RC: 0.025}
_STATUS_TIMEOUT_S = 0.3
_STATUS_BYTES = 16
_RX_LOSS = 1 << 2  # an arming flag; the FAILSAFE mode follows only after failsafe_delay
_HOVER_THRUST_RANGE = (0.7, 1.5)  # of the pilot's throttle stick, as a multiple of the weight
_YAW_STICK_THRESHOLD_US = 60
_YAW_CHECK_RAD = 0.5


class Betaflight(Autopilot):
    """If `curve` is None, the pilot keeps the throttle. `tracker` receives MAVLink ODOMETRY."""

    def __init__(
        self,
        port: Port,
        curve: ThrustCurve | None,
        skipped: Counter[str],
        relay: CrsfRelay | None = None,
        tracker: Port | None = None,
        clock: Clock = time.perf_counter,
    ) -> None:
        self._link = MspLink(port, skipped)
        self._relay = relay
        self._skipped = skipped
        self.ports = [port, tracker] if tracker else [port]
        self.curve = curve or ThrustCurve(0.4)
        self.pilot_has_throttle = curve is None
        config = BetaflightConfig(self._link)
        self.title = config.title
        self._modes = config.modes
        self._channel_mapper = config.channel_mapper
        self.max_rates_radps = config.channel_mapper.max_rates_radps
        self.problems = list(
            config.find_relay_problems(not self.pilot_has_throttle, relay.switch_aux)
            if relay
            else config.find_override_problems(not self.pilot_has_throttle)
        )
        self._pilot_throttle = 0.0
        self._pilot_sticks_us = (1500, 1500, 1500)
        self._yaw_stick_sign = 0
        self._heading_rad = 0.0
        # The heading change in the yaw stick's direction. It shows yaw_control_reversed on
        # versions that cannot report that setting.
        self._yaw_agreement_rad = _YAW_CHECK_RAD if config.can_read_settings else 0.0
        self._attitudes = OdometryBuffer()
        clock_offset = ClockOffsetEstimator(SENDER_MAX_DRIFT)
        self._tracker = tracker and MavlinkLink(tracker, skipped)
        self._tracker_telemetry = Telemetry(
            lambda timestamp_s: clock_offset.to_local_s(timestamp_s, clock()), skipped
        )
        self.odometry_buffer = (
            self._tracker_telemetry.odometry_buffer if tracker else self._attitudes
        )
        self.imu = deque()
        self._requested_s = dict.fromkeys(_POLL_INTERVALS_S, -math.inf)
        status = config.request(Command.STATUS_EX, _STATUS_BYTES)
        self._initial_rate_profile = status[14]
        self._handle_status(status, clock())
        self._handle_attitude(config.request(Command.ATTITUDE, 6), clock())
        if tracker:
            self._wait_for_odometry(tracker, clock)

    def _wait_for_odometry(self, tracker: Port, clock: Clock) -> None:
        deadline_s = time.perf_counter() + CONNECT_TIMEOUT_S
        while self.odometry_buffer.newest_s == -math.inf:
            if time.perf_counter() > deadline_s:
                raise LinkError(
                    f"no MAVLink ODOMETRY received on {tracker.name}; start its sender, in NED axes"
                )
            wait_for_ports([tracker])
            self.poll(clock())

    def poll(self, now_s: float) -> None:
        for command, response in self._link.receive():
            if response is None:
                self._skipped["MSP refusals"] += 1
            elif command == Command.ATTITUDE and len(response) >= 6:
                self._handle_attitude(response, now_s)
            elif command == Command.STATUS_EX and len(response) >= _STATUS_BYTES:
                self._handle_status(response, now_s)
            elif command == Command.RC and len(response) >= 8:
                self._handle_sticks(response)
        if self._tracker:
            self._poll_tracker(self._tracker)
        for command, period_s in _POLL_INTERVALS_S.items():
            if now_s - self._requested_s[command] >= 0.9 * period_s:
                self._requested_s[command] = now_s
                self._link.queue_request(command, b"", now_s)
        self._link.flush(now_s)

    def _poll_tracker(self, tracker: MavlinkLink) -> None:
        try:
            for message in tracker.receive():
                if message.get_type() == "ODOMETRY":
                    self._tracker_telemetry.add_odometry(message)
        except LinkError:  # keep polling Betaflight, whose attitude is needed for levelling
            self.ports.remove(tracker.port)
            self._tracker = None

    def _handle_attitude(self, response: bytes, now_s: float) -> None:
        roll, pitch, heading = map(math.radians, struct.unpack_from("<3h", response))
        attitude = euler_to_quaternion(roll / 10, pitch / 10, -heading)
        self._attitudes.add(now_s, Odometry(UNKNOWN_VECTOR, UNKNOWN_VECTOR, attitude))
        if self.armed and abs(self._yaw_agreement_rad) < _YAW_CHECK_RAD:
            turn_rad = math.remainder(heading - self._heading_rad, math.tau)
            self._yaw_agreement_rad += self._yaw_stick_sign * turn_rad
        self._heading_rad = heading

    def _handle_sticks(self, response: bytes) -> None:
        """These are the pilot's sticks whenever holeshot is not overriding them."""
        roll_us, pitch_us, yaw_us, throttle_us = struct.unpack_from("<4H", response)
        self._pilot_sticks_us = roll_us, pitch_us, yaw_us
        self._pilot_throttle = self._channel_mapper.get_throttle(throttle_us)
        is_deflected = abs(yaw_us - 1500) > _YAW_STICK_THRESHOLD_US
        self._yaw_stick_sign = (1 if yaw_us > 1500 else -1) if is_deflected else 0

    def _handle_status(self, response: bytes, now_s: float) -> None:
        modes_end = 16 + (response[15] & 15)
        bits = int.from_bytes(response[6:10] + response[16:modes_end], "little")
        arming_flags = int.from_bytes(response[modes_end + 1 : modes_end + 5], "little")
        self._is_radio_lost = bool(arming_flags & _RX_LOSS)
        self._active_modes = {mode for bit, mode in enumerate(self._modes) if bits >> bit & 1}
        self.armed = ARM in self._active_modes
        self._rate_profile = response[14]
        self.last_status_s = now_s

    def get_state(self, now_s: float) -> Odometry | None:
        """Without a tracker, return Betaflight's own attitude, which suffices for levelling."""
        is_fresh = now_s - self._attitudes.newest_s < STATE_TIMEOUT_S
        return super().get_state(now_s) or (
            self._attitudes.get_state_at(now_s) if is_fresh else None
        )

    def get_switch_state(self, now_s: float) -> bool | None:
        if self._get_firmware_fault(now_s):
            return None
        return (
            self._relay.get_switch_state(now_s)
            if self._relay
            else MSP_OVERRIDE in self._active_modes
        )

    def _get_firmware_fault(self, now_s: float) -> str | None:
        if now_s - self.last_status_s > _STATUS_TIMEOUT_S:
            return "no status from Betaflight"
        is_relay_silent = self._relay and self._relay.get_switch_state(now_s) is None
        if self._is_radio_lost or is_relay_silent or _FAILSAFE in self._active_modes:
            return "the pilot's radio is lost"
        return None

    def get_blocking_fault(self, now_s: float) -> str | None:
        if firmware_fault := self._get_firmware_fault(now_s):  # a failsafe also turns ANGLE on
            return firmware_fault
        if modes := self._active_modes & _NON_ACRO_MODES.keys():
            return f"{_NON_ACRO_MODES[min(modes)]} mode is on; the handover switch must turn it off"
        if self._rate_profile != self._initial_rate_profile:
            return "the rate profile has changed; switch it back, or start holeshot again"
        return None

    def get_handover_fault(self, now_s: float) -> str | None:
        if self._yaw_agreement_rad <= -_YAW_CHECK_RAD:
            return "yaw is inverted; set yaw_control_reversed = OFF"
        if self._yaw_agreement_rad < _YAW_CHECK_RAD:
            return "the yaw direction is not verified; yaw by 30 degrees in flight"
        hover_throttle = self.curve.hover_throttle
        thrust = (self._pilot_throttle / hover_throttle) ** self.curve.exponent
        if self.pilot_has_throttle or _HOVER_THRUST_RANGE[0] <= thrust <= _HOVER_THRUST_RANGE[1]:
            return None
        return (
            f"the throttle stick is at {self._pilot_throttle:.0%}; "
            f"hold it near hover, {hover_throttle:.0%}"
        )

    def get_pilot_rates(self) -> Control | None:
        if self.pilot_has_throttle or self._active_modes & _NON_ACRO_MODES.keys():
            return None  # without a hover throttle, the thrust is unknown
        thrust = min(self._pilot_throttle, 1.0) ** self.curve.exponent
        return Control.rates(thrust, *self._channel_mapper.get_rates_radps(self._pilot_sticks_us))

    def _get_channels_us(self, rates: Control, thrust_mps2: float) -> dict[int, int]:
        throttle = None if self.pilot_has_throttle else self.curve.get_throttle(thrust_mps2)
        return self._channel_mapper.get_channels_us(rates.values[1:], throttle)

    def send(self, rates: Control, thrust_mps2: float, now_s: float) -> None:
        values_us = self._get_channels_us(rates, thrust_mps2)
        if self._relay:
            self._relay.set_override(values_us, now_s)
        else:  # a channel outside the mask is ignored
            payload = struct.pack("<4H", *(values_us.get(channel, 1000) for channel in range(4)))
            self._link.queue_request(Command.SET_RAW_RC, payload, now_s)

    def format_command(self, rates: Control, thrust_mps2: float) -> str:
        values_us = self._get_channels_us(rates, thrust_mps2)
        names = ("roll", "pitch", "yaw", "throttle")
        sticks = zip(names, map(values_us.get, self._channel_mapper.channels), strict=True)
        description = ", ".join(f"{name} {value_us}" for name, value_us in sticks if value_us)
        return f"{'CRSF' if self._relay else 'MSP_SET_RAW_RC'} {description}"
