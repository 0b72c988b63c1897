"""Attitude and velocity estimated from the applied sticks alone.

A stabilised vehicle converges to the commanded tilt and drag bounds its speed, so neither
estimate drifts: an attitude error decays in 0.3 s, and a velocity error halves every 2 s.
"""

import math
from typing import Any

import cv2
import numpy as np

from holeshot.policies.sticks.delay_estimation import MAX_DELAY_S
from holeshot.protocol import Vehicle
from holeshot.protocol.units import GRAVITY_MPS2

StickValues = tuple[float, float, float, float]

BODY_DRAG_PER_M = 0.004  # of a 250-class quad; a Hello does not give it
_LEVEL_GAIN_PER_S = 12.0
_BRAKE_GAIN_PER_S = 3.5
_MAX_BRAKING_G = 2.5
_STEP_S = 0.0084


class DeadReckoning:
    """The world frame has z up, and x along the initial heading."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._vehicle = vehicle
        self._level_gain = min(_LEVEL_GAIN_PER_S, 0.45 / vehicle.response_s)
        self.world_from_body = np.eye(3)
        self.velocity_mps = 0j  # horizontal vectors are complex numbers: x + iy
        self._rates_radps = (0.0, 0.0, 0.0)
        # Duration, roll, pitch and yaw of the recent sticks, newest first. Older ones are centred.
        self._stick_history: list[list[float]] = []

    @property
    def heading(self) -> complex:
        """The unit vector of the heading."""
        heading = complex(self.world_from_body[0, 0], self.world_from_body[1, 0])
        return heading / (abs(heading) or 1)

    @property
    def level_from_body(self) -> np.ndarray:
        """The attitude without its heading."""
        heading = self.heading
        level_from_world = np.array(
            [[heading.real, heading.imag, 0], [-heading.imag, heading.real, 0], [0, 0, 1]]
        )
        return level_from_world @ self.world_from_body

    @property
    def body_rates_radps(self) -> tuple[float, float, float]:
        return self._rates_radps

    def export_state(self) -> dict[str, Any]:
        return {
            "world_from_body": self.world_from_body.tolist(),
            "velocity_mps": [float(self.velocity_mps.real), float(self.velocity_mps.imag)],
            "rates_radps": list(self._rates_radps),
            "stick_history": [list(entry) for entry in self._stick_history],
        }

    def import_state(self, state: dict[str, Any]) -> None:
        self.world_from_body = np.array(state["world_from_body"])
        self.velocity_mps = complex(*state["velocity_mps"])
        self._rates_radps = tuple(state["rates_radps"])
        self._stick_history = [list(entry) for entry in state["stick_history"]]

    def advance(self, sticks: StickValues, dt_s: float, delay_s: float) -> None:
        """Propagate by `dt_s`, during which `sticks` were issued. They act after `delay_s`."""
        vehicle = self._vehicle
        step_count = math.ceil(dt_s / _STEP_S)
        history = self._stick_history
        if step_count:
            history.insert(0, [dt_s, *sticks[1:]])
        for steps_left in reversed(range(step_count)):
            step_s = dt_s / step_count
            roll, pitch, yaw = self._get_mean_sticks(delay_s + steps_left * step_s, step_s)
            tilt = vehicle.stick_tilt_rad
            tilt_tangent = complex(math.tan(pitch * tilt), -math.tan(roll * tilt)) * self.heading
            self._integrate_step(tilt_tangent, -yaw * vehicle.stick_yaw_radps, step_s)
        while sum(entry[0] for entry in history[:-1]) > MAX_DELAY_S:
            history.pop()

    def _get_mean_sticks(self, age_s: float, duration_s: float) -> tuple[float, float, float]:
        """Return the mean roll, pitch and yaw over the `duration_s` that ended `age_s` ago."""
        mean_roll = mean_pitch = mean_yaw = entry_age_s = 0.0
        for entry_s, roll, pitch, yaw in self._stick_history:
            overlap_s = min(entry_age_s + entry_s, age_s + duration_s) - max(entry_age_s, age_s)
            if overlap_s > 0:
                mean_roll += roll * overlap_s / duration_s
                mean_pitch += pitch * overlap_s / duration_s
                mean_yaw += yaw * overlap_s / duration_s
            entry_age_s += entry_s
        return mean_roll, mean_pitch, mean_yaw

    def advance_failsafe(self, dt_s: float, brakes: bool) -> None:
        """Propagate a failsafe, in which the vehicle levels and, if `brakes` is set, brakes."""
        self._stick_history = []
        step_count = math.ceil(dt_s / (2 * _STEP_S))
        for _ in range(step_count):
            tilt_tangent = -self.velocity_mps * _BRAKE_GAIN_PER_S / GRAVITY_MPS2 * brakes
            self._integrate_step(
                tilt_tangent / max(abs(tilt_tangent) / _MAX_BRAKING_G, 1), 0.0, dt_s / step_count
            )

    def _integrate_step(self, tilt_tangent: complex, yaw_rate_radps: float, dt_s: float) -> None:
        """Rotate the thrust axis towards (tilt_tangent, 1); a positive yaw rate turns left."""
        vehicle = self._vehicle
        (xx, yx, zx), (xy, yy, zy), (xz, yz, zz) = self.world_from_body.tolist()
        forward = xx * tilt_tangent.real + xy * tilt_tangent.imag + xz
        left = yx * tilt_tangent.real + yy * tilt_tangent.imag + yz
        tilt_error = max(math.hypot(forward, left), 1e-9)
        rate_gain = (
            self._level_gain
            * math.atan2(tilt_error, zx * tilt_tangent.real + zy * tilt_tangent.imag + zz)
            / tilt_error
        )
        target = (
            yaw_rate_radps * xz - rate_gain * left,
            yaw_rate_radps * yz + rate_gain * forward,
            yaw_rate_radps * zz,
        )
        previous_rates = self._rates_radps
        self._rates_radps = _low_pass(previous_rates, target, dt_s / vehicle.response_s)
        rotation_vector = [
            (a + b) * dt_s / 2 for a, b in zip(previous_rates, self._rates_radps, strict=True)
        ]
        self.world_from_body = self.world_from_body @ cv2.Rodrigues(np.array(rotation_vector))[0]
        load_factor = 1 / max(zz, 0.2)  # thrust over weight, at a steady height
        drag = vehicle.drag_per_s * math.sqrt(load_factor) + BODY_DRAG_PER_M * abs(
            self.velocity_mps
        )
        self.velocity_mps += (
            GRAVITY_MPS2 * load_factor * complex(zx, zy) - drag * self.velocity_mps
        ) * dt_s


def _low_pass(
    current: tuple[float, ...], target: tuple[float, ...], time_constants: float
) -> tuple[float, float, float]:
    gain = 1 - math.exp(-time_constants)
    (a, b, c) = current
    (x, y, z) = target
    return a + (x - a) * gain, b + (y - b) * gain, c + (z - c) * gain
