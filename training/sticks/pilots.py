"""Scripted pilots, which compute sticks from the centerline and the true state."""

import cmath
import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from holeshot.protocol import Control, InputError, Odometry
from holeshot.protocol.units import GRAVITY_MPS2
from holeshot.simulators.builtin.stadium.layout import (
    get_centerline,
    get_gate_indices,
    get_start_index,
)
from holeshot.simulators.builtin.stadium.quad import QUAD
from holeshot.simulators.tracks import Track

FULL_STICK_MPS2 = GRAVITY_MPS2 * math.tan(QUAD.stick_tilt_rad)
_LAG_S = 0.11  # from a stick to its acceleration
_MAX_RETURN_SINE = 0.6  # of the approach angle to the line
_CLIMB_GAIN_PER_S = 2.0
_NOISE_TIME_CONSTANT_S = 0.4


@dataclass(frozen=True, slots=True)
class PilotProfile:
    top_speed_mps: float
    cornering: float  # planned lateral acceleration, as a fraction of full stick
    braking: float  # planned deceleration, in the same unit
    max_braking: float
    max_acceleration: float = 1.0
    speed_gain_per_s: float = 3.0
    smoothing_m: float = 0.0  # of the line, which cuts corners
    stiffness_radps: float = 3.0  # of the lateral position loop
    yaw_gain_per_s: float = 4.0
    reaction_frames: int = 0
    noise: float = 0.0  # of full stick


_SLOW_PROFILE = PilotProfile(
    9.5, 0.55, 0.1, 0.25, max_acceleration=0.25, speed_gain_per_s=1.2, yaw_gain_per_s=2.5
)
PILOTS = {
    "novice": replace(
        _SLOW_PROFILE,
        top_speed_mps=7.5,
        cornering=0.3,
        stiffness_radps=1.3,
        reaction_frames=12,
        noise=0.11,
    ),
    "intermediate": replace(_SLOW_PROFILE, stiffness_radps=2.5, noise=0.005),
    "expert": PilotProfile(40.0, 0.92, 0.45, 0.6, smoothing_m=1.5),
}


def get_pilot_profile(name: str) -> PilotProfile:
    if name not in PILOTS:
        raise InputError(f"there is no scripted pilot {name!r}; choose from {', '.join(PILOTS)}")
    return PILOTS[name]


def get_drag_per_s(speed_mps: float, acceleration_mps2: float) -> float:
    """Return the drag coefficient at constant height and this horizontal acceleration."""
    load_factor = math.hypot(1, acceleration_mps2 / GRAVITY_MPS2)
    return QUAD.rotor_drag_per_s * math.sqrt(load_factor) + QUAD.body_drag_per_m * speed_mps


def get_heading_rad(true_state: Odometry) -> float:
    x, y, z, w = true_state.world_from_body
    return math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


class ScriptedPilot:
    """Horizontal vectors are complex numbers. Call `update_pose` before `compute_sticks`."""

    def __init__(self, track: Track, profile: PilotProfile, seed: int = 0) -> None:
        if not track.path:
            raise InputError(f"{track.name} has no path to follow; give a track such as stadium-1")
        self.profile = profile
        centerline = get_centerline(track.path)
        self.line = line = (
            centerline.smooth(profile.smoothing_m) if profile.smoothing_m else centerline
        )
        self.points = (line.points_m @ (1, 1j)).tolist()
        self.tangents = np.exp(1j * line.headings_rad).tolist()
        self.speeds_mps = self._plan_speeds()
        scale = len(line) / len(centerline)
        gates = np.array(get_gate_indices(centerline)) * scale
        next_gates = ((gates - np.arange(len(line))[:, None] + 2) % len(line)).argmin(axis=1)
        self.heights_m = [track.gates[index].position_m[2] for index in next_gates]
        self.index = int(get_start_index(centerline) * scale)
        self.position = 0j
        self.heading = 1 + 0j
        self.height_m = 0.0
        self._rng = np.random.default_rng([seed, 14])
        self._noise = np.zeros(4)
        self._delayed_sticks = deque([np.zeros(4)] * profile.reaction_frames)

    def fly(self, true_state: Odometry, dt_s: float) -> Control:
        """Return this frame's control, with the profile's delay and noise."""
        self.update_pose(true_state)
        self._delayed_sticks.append(
            np.array(self.compute_sticks(complex(*true_state.velocity_mps[:2])))
        )
        decay = math.exp(-dt_s / _NOISE_TIME_CONSTANT_S)
        self._noise = decay * self._noise + math.sqrt(1 - decay**2) * self._rng.normal(size=4)
        sticks = self._delayed_sticks.popleft() + self.profile.noise * self._noise
        return Control.sticks(*sticks.clip(-1, 1))

    def update_pose(self, true_state: Odometry) -> None:
        x, y, self.height_m = true_state.position_m
        self.position = complex(x, y)
        self.heading = cmath.exp(1j * get_heading_rad(true_state))
        self.index = self.line.find_nearest_index(x, y, self.index)

    def get_index_ahead(self, distance_m: float) -> int:
        return (self.index + round(distance_m / self.line.step_m)) % len(self.points)

    @property
    def offset_m(self) -> float:
        """The distance to the left of the line."""
        return ((self.position - self.points[self.index]) / self.tangents[self.index]).imag

    def compute_sticks(self, velocity_mps: complex) -> tuple[float, float, float, float]:
        """Return throttle, roll, pitch and yaw for the current pose and `velocity_mps`."""
        profile = self.profile
        speed = abs(velocity_mps)
        aim_point = self.points[self.get_index_ahead(6 + 0.25 * speed)]
        bearing = cmath.phase((aim_point - self.position) / self.heading)
        longitudinal, lateral = self._compute_accelerations(velocity_mps, bearing)
        drag = (
            get_drag_per_s(speed, min(math.hypot(longitudinal, lateral), FULL_STICK_MPS2))
            * velocity_mps
        )
        predicted_tangent = self.tangents[self.get_index_ahead(speed * _LAG_S)]
        heading = self.heading * cmath.exp(1j * profile.yaw_gain_per_s * bearing * _LAG_S / 2)
        tangent = predicted_tangent / heading
        acceleration = 1j * lateral * tangent + drag / heading
        if tangent.real > 0.3:  # lateral tracking has priority over speed
            lower_limit = -profile.max_braking * FULL_STICK_MPS2 - acceleration.real
            upper_limit = profile.max_acceleration * FULL_STICK_MPS2 - acceleration.real
            longitudinal = min(
                max(longitudinal, lower_limit / tangent.real), upper_limit / tangent.real
            )
        roll, pitch = get_tilt_sticks(acceleration + longitudinal * tangent)
        climb = _CLIMB_GAIN_PER_S * (self.heights_m[self.index] - self.height_m)
        yaw = -profile.yaw_gain_per_s * bearing / QUAD.stick_yaw_radps
        return _clip_stick(climb / QUAD.stick_climb_mps), roll, pitch, _clip_stick(yaw)

    def _compute_accelerations(
        self, velocity_mps: complex, bearing_rad: float
    ) -> tuple[float, float]:
        """Return the longitudinal and leftward accelerations in m/s^2, excluding drag."""
        stiffness = self.profile.stiffness_radps
        offset_m = self.offset_m
        relative = velocity_mps / self.tangents[self.index]
        forward = max(relative.real, 0.0)
        upper_limit = 1.5 + _MAX_RETURN_SINE * forward
        closing = min(max(-offset_m * stiffness / 1.6, -upper_limit), upper_limit)
        lateral = forward**2 * self.line.curvatures[self.get_index_ahead(forward * _LAG_S)]
        lateral += 1.6 * stiffness * (closing - relative.imag)
        # The look-ahead compensates for the lag of the speed loop.
        target_speed = min(
            self.speeds_mps[self.get_index_ahead(forward * _LAG_S)],
            self.speeds_mps[
                self.get_index_ahead(forward * (_LAG_S + 1 / self.profile.speed_gain_per_s))
            ],
        )
        tracking_error = max(abs(offset_m) - 0.8, 0.0) / 4 + max(abs(bearing_rad) - 0.8, 0.0) * 2
        return self.profile.speed_gain_per_s * (
            target_speed / (1 + tracking_error) - relative.real
        ), float(lateral)

    def _plan_speeds(self) -> list[float]:
        """Return the highest speed at each index from which every later corner is feasible."""
        profile = self.profile
        curvatures = np.abs(self.line.curvatures) + 1e-6
        limits = np.sqrt(profile.cornering * FULL_STICK_MPS2 / curvatures).clip(
            max=profile.top_speed_mps
        )
        speeds = limits.tolist()
        braking = profile.braking * FULL_STICK_MPS2
        slowest_index = int(limits.argmin())
        for index in range(slowest_index - 1, slowest_index - len(speeds), -1):
            next_speed = speeds[index + 1]
            deceleration = braking + get_drag_per_s(next_speed, braking) * next_speed
            speeds[index] = min(
                speeds[index], math.sqrt(next_speed**2 + 2 * deceleration * self.line.step_m)
            )
        return speeds


def get_tilt_sticks(acceleration_mps2: complex) -> tuple[float, float]:
    """Return the roll and pitch sticks for an acceleration of forward + i left."""
    roll, pitch = (
        math.atan(part / GRAVITY_MPS2) for part in (-acceleration_mps2.imag, acceleration_mps2.real)
    )
    return _clip_stick(roll / QUAD.stick_tilt_rad), _clip_stick(pitch / QUAD.stick_tilt_rad)


def _clip_stick(stick: float) -> float:
    return min(max(stick, -1.0), 1.0)
