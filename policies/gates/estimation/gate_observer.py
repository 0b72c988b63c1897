"""Converts detections to measurements, assuming each gate shape that may be in view."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from holeshot.policies.gates import vectors
from holeshot.policies.gates.detectors import Detection
from holeshot.policies.gates.detectors.pose import locate_all
from holeshot.policies.gates.estimation import association, kalman
from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.estimation.gate_measurement import (
    MEASUREMENT,
    Exposure,
    fill_measurement,
)
from holeshot.protocol import Camera, Gate, rotations
from holeshot.protocol.units import Quaternion, Vector

_MAX_DETECTIONS = 4
_SHAPE_WINDOW = 4  # passes, from the previous one, whose gates' shapes are tried
_UP_SIGMA_RAD = 0.02
_TIMING_SIGMA_S = 0.004


class _FitModel(NamedTuple):
    """What a pose fit assumes. Upright gates of one shape share a model."""

    aspect: float
    is_round: bool
    tilted_index: int | None  # the gate whose up axis is assumed; None for the world's


def _create_fit_model(gate: Gate, index: int) -> _FitModel | None:
    if gate.shape == "waypoint":
        return None
    half_width_m, half_height_m = gate.half_size_m
    is_round = gate.shape == "round"
    is_upright = abs(math.sin(gate.pitch_rad)) < 0.01 and (
        is_round or abs(math.sin(gate.roll_rad)) < 0.01
    )
    return _FitModel(half_height_m / half_width_m, is_round, None if is_upright else index)


class GateObserver:
    def __init__(self, gate_map: GateMap, camera: Camera) -> None:
        self._map = gate_map
        self._body_from_camera = camera.body_from_camera
        self._models = [_create_fit_model(gate, i) for i, gate in enumerate(gate_map.priors)]

    def update_map(
        self,
        detections: Sequence[Detection],
        camera: Camera,
        exposure: Exposure,
        pass_index: int,
        now_s: float,
    ) -> None:
        """Update the filter with one frame's detections."""
        gate_map = self._map
        # In a search, any other gate that is not recognized could be taken for the missing one.
        window = len(gate_map.active_gates) if gate_map.has_lost_gate else _SHAPE_WINDOW
        indices = (gate_map.get_gate_index(pass_index - 1 + k) for k in range(window))
        models = [model for model in dict.fromkeys(self._models[i] for i in indices) if model]
        if detections and models:
            columns: dict[_FitModel | None, int] = {model: i for i, model in enumerate(models)}
            gate_map.records["fit_index"] = [
                columns.get(self._models[i], -1) for i in gate_map.active_gates.tolist()
            ]
            nearest_first = sorted(detections[:_MAX_DETECTIONS], key=_get_size_px, reverse=True)
            measurements = self._create_measurements(nearest_first, models, camera, exposure)
            association.associate_and_update(
                gate_map.state, gate_map.covariance, gate_map.attitude, gate_map.records,
                measurements, now_s,
            )  # fmt: skip
        gate_map.update_summaries()

    def predict_corners(
        self, camera: Camera, exposure: Exposure, since_s: float
    ) -> np.ndarray | None:
        """Return the clockwise corners (n, 4, 2) of the gates seen since `since_s`, or None."""
        gate_map = self._map
        is_tracked = gate_map.records["last_seen_s"] >= since_s
        indices = gate_map.active_gates[is_tracked].tolist()
        if not indices:
            return None
        x, y, z, u, v, w = gate_map.state[: kalman.ATTITUDE].tolist()
        camera_m = vectors.add_scaled((x, y, z), -exposure.delay_s, (u, v, w))
        scale = math.exp(-gate_map.state.item(kalman.RANGE_BIAS))
        points_m = [_get_corners_m(gate_map, index, camera_m, scale) for index in indices]
        corners_px = camera.project(np.dot(points_m, self._get_world_from_camera(exposure)))
        centre_px = np.array([camera.cx, camera.cy])
        return (corners_px - centre_px) * (1 + gate_map.state[kalman.FOCAL_SCALE]) + centre_px

    def _get_world_from_camera(self, exposure: Exposure) -> np.ndarray:
        i, j, k, w = self._map.attitude.tolist()
        x, y, z = self._map.state[kalman.MOUNTING : kalman.CAMERA_DELAY].tolist()
        q = rotations.multiply_quaternions((i, j, k, w), exposure.body_from_exposure)
        q = rotations.multiply_quaternions(q, vectors.rotation_from_vector((x, y, z)))
        return _rotate_columns(q, self._body_from_camera)

    def _create_measurements(
        self,
        detections: Sequence[Detection],
        models: Sequence[_FitModel],
        camera: Camera,
        exposure: Exposure,
    ) -> np.ndarray:
        measurements = np.zeros((len(detections), len(models)), MEASUREMENT)
        measurements["delay_s"] = exposure.delay_s
        measurements["rates_radps"] = exposure.rates_radps
        measurements["row_offset"] = [
            [0.5 - sum(detection.corners_px[:, 1].tolist()) / (4 * camera.height)]
            for detection in detections
        ]
        body_from_camera = _rotate_columns(exposure.body_from_exposure, self._body_from_camera)
        world_from_camera = self._get_world_from_camera(exposure)
        timing_sigma_rad = _TIMING_SIGMA_S * math.hypot(*exposure.rates_radps)
        for fit_index, model in enumerate(models):
            up, up_sigma_rad = self._map.get_up_axis(model.tilted_index)
            poses = locate_all(
                detections,
                camera,
                1.0,
                np.dot(up, world_from_camera),
                aspect=model.aspect,
                is_round=model.is_round,
                up_sigma_rad=math.hypot(_UP_SIGMA_RAD, timing_sigma_rad, up_sigma_rad),
            )
            for index, pose in enumerate(poses):
                if pose:
                    fill_measurement(
                        measurements, index, fit_index, body_from_camera, camera.lens == "fisheye",
                        pose.centre_m, pose.covariance_m2, pose.normal, pose.normal_sigma_rad,
                    )  # fmt: skip
        return measurements


def _get_corners_m(gate_map: GateMap, index: int, camera_m: Vector, scale: float) -> list[Vector]:
    """Return the corners of a gate's opening relative to `camera_m`, clockwise from there."""
    position_m, world_from_gate = gate_map.get_pose(index)
    offset_m = vectors.subtract(position_m, camera_m)
    normal, left, up = (rotations.rotate_vector(world_from_gate, axis) for axis in vectors.AXES)
    half_width_m, half_height_m = gate_map.priors[index].half_size_m
    left_m = math.copysign(scale * half_width_m, vectors.dot(offset_m, normal))
    up_m = scale * half_height_m
    return [
        vectors.add_scaled(vectors.add_scaled(offset_m, y * left_m, left), z * up_m, up)
        for y, z in ((1, 1), (-1, 1), (-1, -1), (1, -1))
    ]


def _get_size_px(detection: Detection) -> float:
    a, b, c, d = detection.corners_px.tolist()
    return math.dist(a, c) + math.dist(b, d)


def _rotate_columns(q: Quaternion, matrix: np.ndarray) -> np.ndarray:
    columns = [rotations.rotate_vector(q, column) for column in matrix.T.tolist()]
    return np.array(list(zip(*columns, strict=True)))
