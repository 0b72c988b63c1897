"""A simulator's true trajectory, which `race` adds to a recording after the flight."""

import bisect
from collections.abc import Iterable

import numpy as np

from holeshot.bridge.recording.records import TruthRecord
from holeshot.protocol import Odometry

_MAX_GAP_S = 0.1  # no state is interpolated between samples that are further apart
_TIME_TOLERANCE_S = 1e-6


class TrueTrajectory:
    def __init__(self, records: Iterable[TruthRecord]) -> None:
        state_by_time: dict[float, Odometry] = {}
        for record in records:
            state_by_time.update(zip(record.times_s, record.states, strict=False))
        self._times_s = sorted(state_by_time)
        self._states = [state_by_time[time_s] for time_s in self._times_s]

    def __len__(self) -> int:
        return len(self._times_s)

    def get_state(self, captured_s: float) -> Odometry | None:
        """Return the state at a frame's capture time, or None if no samples cover it."""
        times_s = self._times_s
        index = bisect.bisect_left(times_s, captured_s - _TIME_TOLERANCE_S)
        if index == len(times_s):
            return None
        after = self._states[index]
        if times_s[index] <= captured_s + _TIME_TOLERANCE_S:
            return after
        if index == 0 or (gap_s := times_s[index] - times_s[index - 1]) > _MAX_GAP_S:
            return None
        before = self._states[index - 1]
        weight = (captured_s - times_s[index - 1]) / gap_s
        start = _to_array(before)
        end = _to_array(after)
        end[6:10] *= np.copysign(1, start[6:10] @ end[6:10])  # q and -q are the same attitude
        values = start + weight * (end - start)
        values[6:10] /= np.linalg.norm(values[6:10]) or 1
        return Odometry(*(tuple(part.tolist()) for part in np.split(values, (3, 6, 10))))


def flatten_odometry(state: Odometry) -> tuple[float, ...]:
    return *state.position_m, *state.velocity_mps, *state.world_from_body, *state.rates_radps


def _to_array(state: Odometry) -> np.ndarray:
    return np.array(flatten_odometry(state), float)
