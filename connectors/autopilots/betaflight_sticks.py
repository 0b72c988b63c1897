"""Invert Betaflight's rate curves: convert body rates and throttle to RC channel values."""

import math
import struct
from collections.abc import Iterator

import numpy as np

from holeshot.protocol.units import Vector

_BETAFLIGHT = 0  # rates_type
_ACTUAL = 3
_STICK_POSITIONS = np.linspace(0, 1, 201)
_THROTTLE = 3  # Betaflight's own order is roll, pitch, yaw, throttle


class RcChannelMapper:
    """Takes the responses to MSP_RC_TUNING, MSP_RX_CONFIG, MSP_RC_DEADBAND and MSP_RX_MAP."""

    def __init__(self, tuning: bytes, rx: bytes, deadbands: bytes, channels: bytes) -> None:
        self._tuning = tuning
        self._mid_rc_us, self._min_check_us = struct.unpack_from("<HH", rx, 3)
        self._deadbands_us = (deadbands[0], deadbands[0], deadbands[1])
        self.channels = tuple(channels[:4])
        centres = (tuning[0], tuning[12], tuning[11])
        expos = (tuning[1], tuning[13], tuning[10])
        limits_dps = struct.unpack_from("<3H", tuning, 16)
        self._curves_radps = [
            np.radians(np.minimum(_compute_curve_dps(tuning[22], *axis), limit_dps))
            for *axis, limit_dps in zip(centres, tuning[2:5], expos, limits_dps, strict=True)
        ]

    @property
    def max_rates_radps(self) -> Vector:
        roll, pitch, yaw = (min(max(float(c[-1]), 0.01), 100) for c in self._curves_radps)
        return roll, pitch, yaw

    def get_channel_mask(self, with_throttle: bool) -> int:
        return sum(1 << channel for channel in self.channels[: 4 if with_throttle else 3])

    def find_problems(self, with_throttle: bool) -> Iterator[str]:
        tuning = self._tuning
        if tuning[22] not in (_BETAFLIGHT, _ACTUAL):
            yield "holeshot cannot invert these rates; set rates_type = ACTUAL"
        if sorted(self.channels) != [0, 1, 2, 3]:
            yield "the four sticks must be the first four channels; use map AETR1234"
        if with_throttle and (tuning[7] or tuning[14]):
            yield "the throttle is not linear; set thr_expo = 0 and throttle_limit_type = OFF"
        if with_throttle and len(tuning) > 23 and tuning[23] != tuning[6]:
            yield f"the throttle is not linear; set thr_hover = {tuning[6]}"

    def get_throttle(self, value_us: float) -> float:
        """Return the throttle, from 0 to 1, that this pulse width commands."""
        return max(value_us - self._min_check_us, 0) / (2000 - self._min_check_us)

    def get_rates_radps(self, values_us: Vector) -> Vector:
        """Return the body rates that the roll, pitch and yaw pulse widths command."""
        rates_radps = []
        for value_us, deadband_us, curve in zip(
            values_us, self._deadbands_us, self._curves_radps, strict=True
        ):
            deflection_us = value_us - self._mid_rc_us
            stick = (abs(deflection_us) - deadband_us) / (500 - deadband_us)
            rates_radps.append(
                math.copysign(np.interp(stick, _STICK_POSITIONS, curve), deflection_us)
            )
        roll, pitch, yaw = rates_radps
        return roll, pitch, -yaw

    def get_channels_us(self, rates_radps: Vector, throttle: float | None) -> dict[int, int]:
        """Return pulse widths by channel index. High is roll right, nose down and yaw right."""
        roll, pitch, yaw = rates_radps
        values_us = {}
        for axis, rate in enumerate((roll, pitch, -yaw)):
            stick = float(np.interp(abs(rate), self._curves_radps[axis], _STICK_POSITIONS))
            deadband_us = self._deadbands_us[axis]
            deflection_us = deadband_us + stick * (500 - deadband_us) if stick else 0.0
            values_us[self.channels[axis]] = round(
                self._mid_rc_us + math.copysign(deflection_us, rate)
            )
        if throttle is not None:  # stay above min_check, where the motors may stop
            deflection_us = max(throttle * (2000 - self._min_check_us), 10)
            values_us[self.channels[_THROTTLE]] = round(self._min_check_us + deflection_us)
        return values_us


def _compute_curve_dps(rates_type: int, centre: int, max_rate: int, expo: int) -> np.ndarray:
    x = _STICK_POSITIONS
    expo_fraction = expo / 100
    if rates_type == _BETAFLIGHT:
        gain = centre / 100 + 14.54 * max(centre / 100 - 2, 0)
        return (
            200
            * gain
            * (expo_fraction * x**4 + (1 - expo_fraction) * x)
            / np.maximum(1 - x * max_rate / 100, 0.01)
        )
    return 10 * (
        centre * x
        + max(max_rate - centre, 0) * x * (expo_fraction * x**5 + (1 - expo_fraction) * x)
    )
