"""Gate and lap timing. A gate counts if it is the next one and is crossed forwards."""

import math

from holeshot.protocol.course import END_RADIUS_M
from holeshot.protocol.units import Vector
from holeshot.simulators.geometry import NO_CROSSING, find_crossing
from holeshot.simulators.tracks import Track


class LapTimer:
    """Passing one of the `may_skip` gates after the next one forfeits the gates before it."""

    def __init__(self, track: Track, laps: int, may_skip: int = 0) -> None:
        self.track = track
        self.gates_total = laps * len(track.gates)
        self.next_gate = 0  # over all laps
        self.gates_passed = 0
        self.gate_times_s: list[float] = []
        self.lap_times_s: list[float] = []
        self.time_s: float | None = None  # set at the finish
        self._may_skip = min(may_skip, len(track.gates) - 1)

    @property
    def finished(self) -> bool:
        return self.time_s is not None

    def update(self, before_m: Vector, after_m: Vector, now_s: float, dt_s: float) -> None:
        """Process a straight move that lasted `dt_s` and ended at `now_s`."""
        gates = self.track.gates
        stop_index = min(self.next_gate + self._may_skip + 1, self.gates_total)
        for index in range(self.next_gate, stop_index):
            fraction = find_crossing(gates[index % len(gates)].geometry, before_m, after_m)
            if fraction != NO_CROSSING:
                self._record_pass(index, now_s - (1 - fraction) * dt_s)
                break
        end_m = self.track.end_m
        is_last_leg = self.next_gate == self.gates_total and not self.finished
        if end_m and is_last_leg and math.dist(after_m, end_m) <= END_RADIUS_M:
            self.time_s = now_s

    def _record_pass(self, index: int, pass_time_s: float) -> None:
        self.next_gate = index + 1
        self.gates_passed += 1
        self.gate_times_s.append(pass_time_s)
        if self.next_gate // len(self.track.gates) > len(self.lap_times_s):
            self.lap_times_s.append(pass_time_s - sum(self.lap_times_s))
        if self.next_gate == self.gates_total and self.track.end_m is None:
            self.time_s = pass_time_s
