"""Chooses the camera's direction, and detects that the next gate is missing."""

import math

import numpy as np

from holeshot.policies.gates import vectors
from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.planning.gate_search import SEARCH_RADIUS_M
from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.gates.vectors import State
from holeshot.protocol import Camera
from holeshot.protocol.units import Vector

_MISSING_AFTER_S = 0.5  # of being in the central field of view without a detection


class CameraPointing(Stateful):
    state_fields = ("_unseen_s",)

    def __init__(self, camera: Camera, gate_map: GateMap, pass_count: int) -> None:
        self._map = gate_map
        self._pass_count = pass_count
        edges = np.nan_to_num(camera.back_project([[0.0, camera.cy], [camera.cx, 0.0]])[:, 2])
        self._half_width_rad, half_height_rad = np.arccos(edges).tolist()
        self._central_view_cosine = math.cos(0.8 * min(self._half_width_rad, half_height_rad))
        self._axis = (math.cos(camera.tilt_rad), 0.0, math.sin(camera.tilt_rad))
        self._unseen_s = 0.0

    def check_gate_visible(self, state: State, pass_index: int, now_s: float, dt_s: float) -> None:
        """Mark the next gate as lost if it should be visible but is not detected."""
        if (
            pass_index >= self._pass_count
            or self._map.is_waypoint(pass_index)
            or self._map.get_last_seen_s(pass_index) >= now_s
        ):
            self._unseen_s = 0.0
            return
        to_gate_m = vectors.subtract(self._map.get_position_m(pass_index), state[0])
        distance_m = vectors.norm(to_gate_m)
        optical_axis = vectors.rotate_vector(state[2], self._axis)
        is_in_view = vectors.dot(optical_axis, to_gate_m) > self._central_view_cosine * distance_m
        is_frontal = vectors.dot(self._map.get_normal(pass_index), to_gate_m) > 0.75 * distance_m
        if is_in_view and is_frontal and 1.5 < distance_m / self._map.get_size_m(pass_index) < 6:
            self._unseen_s += dt_s
        if self._unseen_s > _MISSING_AFTER_S:
            self._map.mark_gate_lost(pass_index, SEARCH_RADIUS_M)
            self._unseen_s = 0.0

    def get_camera_direction(
        self, predicted: State, pass_index: int, time_to_gate_s: float, sweep_rad: float
    ) -> Vector:
        """Point at the next gate, offset towards the following one while it stays in view."""
        if pass_index >= self._pass_count:
            return vectors.rotate_vector(predicted[2], (1.0, 0.0, 0.0))
        following_m = self._map.get_position_m(self._find_visible_pass(pass_index + 1))
        centre = self._map.get_position_m(pass_index)
        size_m = self._map.get_size_m(pass_index)
        distance_m = math.dist(centre, predicted[0])
        if time_to_gate_s < 0.1 or distance_m < 0.7 * size_m or self._map.is_waypoint(pass_index):
            max_offset_rad = math.pi
        else:
            spare_rad = 0.8 * self._half_width_rad - math.atan2(size_m, distance_m)
            max_offset_rad = max(spare_rad, 0.0) * min(max(1.0 - time_to_gate_s, 0.0) / 0.5, 1.0)
            max_offset_rad *= self._map.get_uncertainty_ratio(pass_index) < 1
        return _blend_directions(predicted, centre, following_m, max_offset_rad, sweep_rad)

    def _find_visible_pass(self, first_index: int) -> int:
        """Return the first of the next few passes that is not a waypoint."""
        indices = range(first_index, first_index + 3)
        return next((index for index in indices if not self._map.is_waypoint(index)), first_index)


def _blend_directions(
    predicted: State, gate: Vector, following_m: Vector, max_offset_rad: float, sweep_rad: float
) -> Vector:
    to_gate = vectors.normalize(vectors.subtract(gate, predicted[0]))
    to_following = vectors.normalize(
        vectors.subtract(following_m, vectors.add_scaled(predicted[0], 0.1, predicted[1]))
    )
    offset = vectors.clamp_norm(vectors.subtract(to_following, to_gate), max_offset_rad)
    return vectors.rotate_vector(
        vectors.rotation_from_vector((0.0, 0.0, sweep_rad)), vectors.add(to_gate, offset)
    )
