"""Rendered images of one gate, with its exact corners."""

import math

import numpy as np

from holeshot.policies.gates.detectors.pose import SQUARE
from holeshot.protocol import Gate
from holeshot.simulators.builtin.render import Hall, Renderer, expose

CAMERA_POSITION_M = np.array([0.0, 0.0, 1.5])


def make_gate_ahead(distance_m=3.0, yaw_deg=25.0, size_m=1.0):
    return Gate((distance_m, 0.0, 1.5), math.radians(yaw_deg), size_m, 0.15 * size_m)


def render_gate(camera, gate, light=1.0):
    scene = Hall([gate], seed=3, keep_clear=[CAMERA_POSITION_M]).scene
    return expose(
        Renderer(camera).render(scene, CAMERA_POSITION_M, np.eye(3)),
        light,
        np.random.default_rng(0),
    )


def project_corners(camera, gate):
    axes = np.array([[math.sin(gate.yaw_rad), -math.cos(gate.yaw_rad), 0], [0, 0, -1]])
    points = gate.position_m - CAMERA_POSITION_M + gate.size_m * SQUARE @ axes
    return camera.project(points @ camera.body_from_camera)
