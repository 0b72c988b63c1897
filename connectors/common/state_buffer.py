"""Look up the vehicle's state at a frame's capture time."""

import math
from collections import deque

from holeshot.protocol import ImuSample, Odometry
from holeshot.protocol.rotations import integrate_rates, rotate_vector
from holeshot.protocol.units import Vector

UNKNOWN_VECTOR: Vector = (math.nan, math.nan, math.nan)
_MAX_EXTRAPOLATION_S = 0.1
# In s/s. Simulated autopilots and video encoders keep time far worse than a crystal does.
SENDER_MAX_DRIFT = 0.05


class OdometryBuffer:
    """The most recent 256 odometry samples, in time order."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Odometry]] = deque(maxlen=256)
        self.newest_s = -math.inf

    def add(self, time_s: float, odometry: Odometry) -> None:
        if time_s < self.newest_s - 1:  # the clock has restarted
            self._samples.clear()
        elif time_s < self.newest_s:
            return
        self._samples.append((time_s, odometry))
        self.newest_s = time_s

    def get_samples_after(self, time_s: float) -> list[tuple[float, Odometry]]:
        return [sample for sample in self._samples if sample[0] > time_s]

    def get_state_at(self, time_s: float) -> Odometry | None:
        """Return the last sample up to `time_s`, extrapolated to it; None if there is none."""
        if not self._samples:
            return None
        earlier = (sample for sample in reversed(self._samples) if sample[0] <= time_s)
        sampled_s, state = next(earlier, self._samples[0])
        dt_s = min(max(time_s - sampled_s, 0.0), _MAX_EXTRAPOLATION_S)
        return Odometry(
            extrapolate_position(state.position_m, state.velocity_mps, dt_s),
            state.velocity_mps,
            integrate_rates(state.world_from_body, state.rates_radps, dt_s),
            state.rates_radps,
        )


def extrapolate_position(position_m: Vector, velocity_mps: Vector, dt_s: float) -> Vector:
    (x, y, z) = position_m
    (vx, vy, vz) = velocity_mps
    return x + vx * dt_s, y + vy * dt_s, z + vz * dt_s


def get_cos_tilt(state: Odometry) -> float:
    return rotate_vector(state.world_from_body, (0.0, 0.0, 1.0))[2]


def has_height(state: Odometry | None) -> bool:
    return state is not None and math.isfinite(state.position_m[2] + state.velocity_mps[2])


def has_position(state: Odometry | None) -> bool:
    return state is not None and math.isfinite(sum(state.position_m) + sum(state.velocity_mps))


def pop_samples_until(imu: deque[ImuSample], time_s: float) -> tuple[ImuSample, ...]:
    """Remove and return the samples of `imu` up to `time_s`."""
    samples = []
    while imu and imu[0].time_s <= time_s + 1e-6:
        samples.append(imu.popleft())
    return tuple(samples)
