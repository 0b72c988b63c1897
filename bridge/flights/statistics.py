"""Reply counts, latencies and shadow differences of one flight."""

import math
from collections import Counter, deque
from typing import Any

import numpy as np

from holeshot.bridge.control_axes import CONTROL_AXES, ControlAxis, compute_differences
from holeshot.bridge.flights.events import PolicyResult
from holeshot.protocol import Control, Reply

WINDOW_FRAME_COUNT = 600
_MISS_THRESHOLD = 3
_BUDGET_HEADROOM = 1.1


def _compute_percentiles_ms(times_s: deque[float]) -> dict[str, float]:
    sorted_times_s = sorted(times_s) or [0.0]
    return {
        f"p{percent}": round(1000 * sorted_times_s[len(sorted_times_s) * percent // 100], 3)
        for percent in (50, 99)
    }


class FlightStatistics:
    def __init__(self) -> None:
        self.frame_count = 0
        self.out_of_order_count = 0
        self.status_counts = {"ok": 0, "late": 0, "failsafe": 0}
        self._latencies_s: deque[float] = deque(maxlen=WINDOW_FRAME_COUNT)
        self._miss_count_by_stage: Counter[str] = Counter()
        self._latest_misses_s: deque[float] = deque(maxlen=_MISS_THRESHOLD)
        self._has_warned = False

    def add_reply(self, reply: Reply) -> None:
        self.status_counts[reply.status] += 1
        self._latencies_s.append(reply.latency_s)

    def report_slow_stage(
        self, stages_s: dict[str, float], budget_s: float, period_s: float, reserve_s: float
    ) -> str | None:
        """Count the longest stage of a late result; warn once, at `_MISS_THRESHOLD` misses.

        `reserve_s` is the part of a budget that the reply needs to reach the client.
        """
        own_stages_s = dict(stages_s)
        policy_s = stages_s.get("decode", 0.0) + stages_s["policy"]
        if policy_s > period_s:  # it is still busy when a frame arrives, which then waits a period
            own_stages_s["queue"] = period_s
        stage = max(own_stages_s, key=own_stages_s.__getitem__)
        self._miss_count_by_stage[stage] += 1
        self._latest_misses_s.append(sum(own_stages_s.values()) + reserve_s)
        if self._has_warned or self._miss_count_by_stage[stage] < _MISS_THRESHOLD:
            return None
        self._has_warned = True
        fitting_ms = math.ceil(1000 * _BUDGET_HEADROOM * max(*self._latest_misses_s, budget_s))
        return (
            f"the {stage} stage breaks the budget: it took {1000 * stages_s[stage]:.1f} ms "
            f"of {1000 * budget_s:.1f}; a budget of {fitting_ms} ms would fit "
            f"(--budget-ms {fitting_ms}, or budget_s in the Hello)"
        )

    def get_summary(self) -> dict[str, Any]:
        return {
            "frames": self.frame_count,
            **self.status_counts,
            "out_of_order": self.out_of_order_count,
            "latency_ms": _compute_percentiles_ms(self._latencies_s),
        }


class ShadowStatistics:
    def __init__(self) -> None:
        self._frame_count = 0
        self._fault_count = 0
        self._cause: str | None = None  # of the latest result, if that was a fault
        self._axes: tuple[ControlAxis, ...] = ()
        self._policy_times_s: deque[float] = deque(maxlen=WINDOW_FRAME_COUNT)
        self._active_controls: deque[tuple[int, Control]] = deque(maxlen=WINDOW_FRAME_COUNT)
        self._differences: deque[list[float]] = deque(maxlen=WINDOW_FRAME_COUNT)

    def add_active_control(self, frame_id: int, active_control: Control) -> None:
        self._active_controls.append((frame_id, active_control))

    def add_result(self, result: PolicyResult) -> None:
        self._frame_count += 1
        self._policy_times_s.append(result.stages_s["policy"])
        if result.output is None:
            self._fault_count += 1
            self._cause = result.fault
            return
        self._cause = None
        control = result.output.control
        while self._active_controls and self._active_controls[0][0] <= result.frame.id:
            frame_id, active_control = self._active_controls.popleft()
            if frame_id == result.frame.id and (
                values := compute_differences(control, active_control)
            ):
                if self._axes != (axes := CONTROL_AXES[control.kind]):
                    self._axes = axes
                    self._differences.clear()
                self._differences.append(values)

    def get_summary(self) -> dict[str, Any]:
        """The differences are by axis, and None while the two give different kinds of control."""
        differences = np.array(self._differences).round(4)
        return {
            "frames": self._frame_count,
            "faults": self._fault_count,
            "cause": self._cause,
            "policy_ms": _compute_percentiles_ms(self._policy_times_s),
            "axes": [axis.name for axis in self._axes],
            "units": [axis.unit for axis in self._axes],
            "mean_difference": differences.mean(0).tolist() if differences.size else None,
            "max_difference": differences.max(0).tolist() if differences.size else None,
        }
