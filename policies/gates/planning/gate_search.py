"""The search for a gate that is not near its estimate."""

import math

from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.planning.viewpoints import Viewpoints
from holeshot.policies.gates.snapshot import Stateful
from holeshot.protocol import Camera
from holeshot.protocol.units import Vector

SEARCH_RADIUS_M = 6.0
# Viewpoints: bearing from the gate's front in degrees, and range in gate sizes.
_VIEWPOINTS = ((0, 4.5), (45, 4.0), (-45, 4.0), (0, 7.0))
_DWELL_S = 0.4
_SWEEP_S = 1.8


class GateSearch(Stateful):
    """From each viewpoint in turn, face the gate's estimate and then yaw through 360 degrees."""

    state_fields = ("pass_index", "has_failed", "_viewpoint_index", "_arrived_s")

    def __init__(self, gate_map: GateMap, gates_per_lap: int, camera: Camera) -> None:
        self._viewpoints = Viewpoints(gate_map, camera)
        self._map = gate_map
        self._gates_per_lap = gates_per_lap
        self.reset()

    def reset(self) -> None:
        self.pass_index: int | None = None  # None while no search is active
        self.has_failed = False
        self._viewpoint_index = 0
        self._arrived_s: float | None = None

    @property
    def notice(self) -> str | None:
        if self.pass_index is None:
            return None
        name = f"gate {self.pass_index % self._gates_per_lap + 1}"
        return (
            f"lost: {name} was not seen from any side"
            if self.has_failed
            else f"searching for {name}"
        )

    def get_sweep_rad(self, now_s: float) -> float:
        if self._arrived_s is None:
            return 0.0
        return math.tau * min(max((now_s - self._arrived_s - _DWELL_S) / _SWEEP_S, 0.0), 1.0)

    def get_next_viewpoint(self, pass_index: int, now_s: float) -> Vector | None:
        """Return the next viewpoint once the sweep at this one has ended. Call while hovering."""
        self.pass_index = pass_index
        if self._arrived_s is None:
            self._arrived_s = now_s
            self._map.mark_gate_lost(pass_index, SEARCH_RADIUS_M)
            return None
        is_first = self._viewpoint_index == 0
        if now_s < self._arrived_s + _DWELL_S + (0 if is_first else _SWEEP_S):
            return None
        if self._viewpoint_index == len(_VIEWPOINTS):
            self.has_failed = True
            return None
        degrees, range_in_sizes = _VIEWPOINTS[self._viewpoint_index]
        self._viewpoint_index += 1
        self._arrived_s = None
        x, y, _ = self._map.get_normal(pass_index)
        bearing_rad = math.atan2(y, x) + math.radians(degrees)
        return self._viewpoints.find_viewpoint(pass_index, bearing_rad, range_in_sizes)
