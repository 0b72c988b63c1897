"""Positions from which a hovering drone's camera can observe a gate."""

import math

from holeshot.policies.gates import vectors
from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.planning.limits import get_view_range_rad
from holeshot.protocol import Camera
from holeshot.protocol.units import Vector

_STEEP_SINE = 0.7  # of a gate's pitch
_MAX_ELEVATION_RAD = 0.9
_STEEP_RANGE_FRACTION = 0.6  # a nearer viewpoint needs less height


class Viewpoints:
    def __init__(self, gate_map: GateMap, camera: Camera) -> None:
        self._map = gate_map
        lowest_rad, highest_rad = get_view_range_rad(camera)
        self._lowest_rad = min(lowest_rad, 0.0)
        self._highest_rad = min(highest_rad, _MAX_ELEVATION_RAD)

    def is_steep(self, pass_index: int) -> bool:
        """Return whether the gate is nearly edge-on to a drone that approaches at its height."""
        is_steep = abs(self._map.get_normal(pass_index)[2]) > _STEEP_SINE
        return is_steep and not self._map.is_waypoint(pass_index)

    def find_viewpoint(self, pass_index: int, bearing_rad: float, range_in_sizes: float) -> Vector:
        """Return a position that faces the gate along `bearing_rad`, as frontally as possible."""
        centre = self._map.get_position_m(pass_index)
        size_m = self._map.get_size_m(pass_index)
        range_m = range_in_sizes * size_m
        elevation_rad = math.asin(min(max(self._map.get_normal(pass_index)[2], -1.0), 1.0))
        if self.is_steep(pass_index):  # either face will do
            range_m *= _STEEP_RANGE_FRACTION
            elevation_rad = math.pi / 2
        max_sine = max(centre[2] - 0.6 * size_m, 0.0) / range_m if self._map.has_ground else 1.0
        highest_rad = min(self._highest_rad, math.asin(min(max_sine, 1.0)))
        elevation_rad = min(max(elevation_rad, self._lowest_rad), highest_rad)
        if self.is_steep(pass_index) and -self._lowest_rad > highest_rad:
            elevation_rad = self._lowest_rad
        direction = (
            math.cos(elevation_rad) * math.cos(bearing_rad),
            math.cos(elevation_rad) * math.sin(bearing_rad),
            math.sin(elevation_rad),
        )
        return vectors.add_scaled(centre, -range_m, direction)
