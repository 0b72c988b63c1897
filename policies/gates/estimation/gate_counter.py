"""Counts gate passes from the estimate; a timing system's count takes precedence."""

import math

from holeshot.policies.gates import vectors
from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.snapshot import Stateful
from holeshot.protocol.units import Vector

# `Frame.next_gate` is a timing system's count or an echo of ours; it may lag by this long.
_AGREEMENT_TIMEOUT_S = 0.4
_WAYPOINT_RADIUS_FRACTION = 0.6
# After each rejected pass, a waypoint's estimate moves by the next of these, in radii. This visits
# the six faces of a cube around its prior.
_WAYPOINT_SEARCH_STEPS = (
    (1, 0, 0), (-1, 1, 0), (-1, -1, 0), (1, -1, 0), (0, 1, 1), (0, 0, -2), (0, 0, 1),
)  # fmt: skip


class GateCounter(Stateful):
    state_fields = ("pass_index", "_counted_s", "_reported_index", "_was_before", "_retry_count")

    def __init__(self, gate_map: GateMap, pass_count: int) -> None:
        self.pass_count = pass_count
        self.pass_index = 0
        self._map = gate_map
        self._counted_s = -math.inf
        self._reported_index: int | None = None
        self._was_before = False
        self._retry_count = 0

    def update(self, position_m: Vector, next_gate: int | None, now_s: float) -> None:
        """Advance `pass_index`, from the drone's position and the frame's `next_gate`."""
        reported = None if next_gate is None else min(max(next_gate, 0), self.pass_count)
        has_timed_out = now_s > self._counted_s + _AGREEMENT_TIMEOUT_S
        if reported != self._reported_index:
            self._retry_count = 0
        if reported is not None and reported > self.pass_index:
            was_just_passed = self._reported_index == self.pass_index == reported - 1
            if was_just_passed and self._map.get_uncertainty_ratio(self.pass_index) > 1:
                self._map.update_from_gate_pass(self.pass_index, position_m)
            self._set_pass_index(reported, now_s)
        elif reported is not None and reported < self.pass_index and has_timed_out:
            self._set_pass_index(reported, now_s)
            self._retry_pass()
        elif self.pass_index < self.pass_count and self._detect_pass(position_m):
            self._set_pass_index(self.pass_index + 1, now_s)
        self._reported_index = reported

    def _retry_pass(self) -> None:
        gate_map = self._map
        if not gate_map.is_waypoint(self.pass_index):
            gate_map.mark_gate_lost(self.pass_index, 0.0)
            return
        step = _WAYPOINT_SEARCH_STEPS[self._retry_count % len(_WAYPOINT_SEARCH_STEPS)]
        radius_m = gate_map.get_size_m(self.pass_index) / 2
        position_m = vectors.add_scaled(gate_map.get_position_m(self.pass_index), radius_m, step)
        gate_map.move_gate(self.pass_index, position_m)
        self._retry_count += 1

    def _detect_pass(self, position_m: Vector) -> bool:
        gate = self._map.get_prior(self.pass_index)
        offset_m = vectors.subtract(position_m, self._map.get_position_m(self.pass_index))
        if gate.shape == "waypoint":
            return math.hypot(*offset_m) < _WAYPOINT_RADIUS_FRACTION * gate.size_m / 2
        was_before = self._was_before
        self._was_before = vectors.dot(offset_m, self._map.get_normal(self.pass_index)) < 0
        return (
            was_before
            and not self._was_before
            and math.hypot(*offset_m) < 1.5 * max(gate.half_size_m) + 0.3
            and self._map.get_uncertainty_ratio(self.pass_index) < 1.5
        )

    def _set_pass_index(self, pass_index: int, now_s: float) -> None:
        self.pass_index = pass_index
        self._counted_s = now_s
        self._was_before = False
        self._map.activate_gates(pass_index)
