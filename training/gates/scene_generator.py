"""Random scenes with gates in them, and labelled views of those scenes."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from holeshot.policies.gates.detectors.pose import SQUARE
from holeshot.protocol import Camera
from holeshot.protocol.camera import RACING_CAMERA
from holeshot.simulators.builtin.render import Hall, Paint, Renderer, Scene
from holeshot.simulators.builtin.render.scene import GATE_PAINT
from holeshot.simulators.builtin.render.scene_randomizer import UP, Rng, SceneRandomizer
from holeshot.simulators.builtin.render.textures import draw_colour
from holeshot.training.gates.gate_appearance import (
    GateAppearance,
    SyntheticGate,
    build_accessories,
    build_frame,
    draw_appearance,
)
from holeshot.training.gates.labels import GateLabel
from holeshot.training.gates.venues import build_venue

VIEWS_PER_SCENE = 16
_TEXTURE_COUNT = 160  # of each kind, per seed; disjoint from the textures of raced halls
_MAX_OBLIQUE_RAD = math.radians(75)
_MIN_SIDE_PX = 6.0
_MIN_FRAME_PX = 0.8
_MIN_LABELLED_VISIBILITY = 0.15
_MIN_COUNTED_VISIBILITY = 0.55
_CAMERAS = (
    RACING_CAMERA,
    *(Camera.from_fov(320, 240, fov_deg, "fisheye") for fov_deg in (100, 125, 170)),
    *(Camera.from_fov(320, 240, fov_deg) for fov_deg in (60, 75, 90, 110)),
)
_SQUARE_RIM = np.concatenate([SQUARE + (np.roll(SQUARE, -1, 0) - SQUARE) * k / 4 for k in range(4)])
_ROUND_RIM = _SQUARE_RIM / np.linalg.norm(2 * _SQUARE_RIM, axis=1, keepdims=True)
_HALL_APPEARANCE = GateAppearance(0.15, 0.06, GATE_PAINT, GATE_PAINT, GATE_PAINT, GATE_PAINT)

_get_renderer = functools.cache(Renderer)


@dataclass(frozen=True, slots=True)
class SyntheticScene:
    scene: Scene
    gates: list[SyntheticGate]
    low_m: np.ndarray  # bounds of the camera's position
    high_m: np.ndarray


@dataclass(frozen=True, slots=True)
class LabelledView:
    image: np.ndarray  # without noise
    camera: Camera
    gates: tuple[GateLabel, ...]
    up: np.ndarray  # the world's z axis in camera axes


def is_hall_scene(index: int, hall_share: float) -> bool:
    return math.floor((index + 1) * hall_share) > math.floor(index * hall_share)


def render_views(seed: int, index: int, is_hall: bool) -> Iterator[LabelledView]:
    """Yield the views of scene `index`: a race hall, or any venue with any gates."""
    rng = np.random.default_rng([seed, index, is_hall])
    texture_seeds = range((seed + 1) * _TEXTURE_COUNT, (seed + 2) * _TEXTURE_COUNT)
    scene = (_build_hall if is_hall else _build_any_venue)(rng, texture_seeds)
    for _ in range(VIEWS_PER_SCENE):
        camera = _CAMERAS[0 if is_hall and rng.random() < 0.8 else rng.integers(len(_CAMERAS))]
        position, attitude = _draw_viewpoint(rng, scene, camera)
        motion = rng.normal(0, 2.5, (2, 3)) * rng.exponential()
        renderer = _get_renderer(camera)
        image = renderer.render(scene.scene, position, attitude, motion[0], motion[1] / 2)
        labels = _label_gates(scene.gates, renderer, position, attitude)
        yield LabelledView(image, camera, labels, attitude[2] @ camera.body_from_camera)


def _draw_layout(
    rng: Rng, count: int, radius_m: float, size_m: float, variety: float
) -> list[SyntheticGate]:
    """Place gates, some in line or stacked. `variety` scales the odds of other shapes."""
    gates: list[SyntheticGate] = []
    yaw_rad = 0.0
    for _ in range(8 * count):
        height_m = size_m * 0.8 + rng.uniform(0, 1.9) * (rng.random() < 0.7)
        position = np.array([*rng.uniform(-radius_m, radius_m, 2), height_m])
        kind = rng.random()
        if gates and kind < 0.35:
            ahead = gates[-1].centre_m + gates[-1].axes[2] * rng.uniform(2, 6)
            position[:2] = ahead[:2] + rng.normal(0, 0.7, 2)
            yaw_rad += rng.normal(0, 0.3)
        elif gates and kind < 0.41:
            position = gates[-1].centre_m + UP * size_m * rng.uniform(1.65, 2)
        else:
            yaw_rad = rng.uniform(-math.pi, math.pi)
        is_too_close = any(math.dist(position, gate.centre_m) < 1.6 * size_m for gate in gates)
        if not is_too_close and np.abs(position).max() <= radius_m + 1:
            gates.append(_draw_geometry(rng, position, yaw_rad, size_m, variety))
        if len(gates) == count:
            break
    return gates


def _draw_geometry(
    rng: Rng, position: np.ndarray, yaw_rad: float, size_m: float, variety: float
) -> SyntheticGate:
    is_round, is_rectangular, is_rolled, is_pitched = rng.random(4) < variety * np.array(
        [0.35, 0.4, 0.3, 0.2]
    )
    stretch = math.exp(rng.uniform(-0.25, 0.38)) if is_rectangular and not is_round else 1.0
    roll_rad = rng.uniform(-0.8, 0.8) * is_rolled
    pitch_rad = min(rng.uniform(-0.8, 2.2), math.pi / 2) * is_pitched
    forward, left, up = Rotation.from_euler("xyz", [roll_rad, pitch_rad, yaw_rad]).as_matrix().T
    axes = np.array([-left, -up, forward])
    return SyntheticGate(position, axes, size_m * stretch, size_m / stretch, bool(is_round))


def _build_hall(rng: Rng, texture_seeds: range) -> SyntheticScene:
    size_m = 1.0 if rng.random() < 0.65 else rng.uniform(0.7, 2)
    variety = float(rng.random() < 0.3)
    gates = _draw_layout(rng, int(rng.integers(4, 9)), rng.uniform(5, 10), size_m, variety)
    if rng.random() < 0.25:
        frame_m = rng.uniform(0.1, 0.42)
        gates = [replace(gate, frame_m=frame_m) for gate in gates]
    centres = [tuple(gate.centre_m) for gate in gates]
    hall = Hall([], int(rng.integers(1 << 32, 1 << 62)), (), centres, texture_seeds)
    for gate in gates:
        build_frame(hall.scene, gate, _HALL_APPEARANCE, rng)
        for side in (-0.5, 0.5):
            top = gate.centre_m + gate.axes[0] * side * (gate.width_m + gate.frame_m)
            top = top + gate.axes[1] * (gate.height_m / 2 + gate.frame_m) * (not gate.is_round)
            hall.scene.rod(top * (1, 1, 0) - UP * 0.01, top, 0.015, Paint((70, 70, 75)))
    margin = np.array([3.0, 3.0, 0.3])
    return SyntheticScene(hall.scene, gates, hall.low_m + margin, hall.high_m - margin)


def _build_any_venue(rng: Rng, texture_seeds: range) -> SyntheticScene:
    sky = np.array([draw_colour(rng), draw_colour(rng)]) * 0.4 + (120, 135, 160)
    sun = (*rng.normal(0, 1, 2), 1)
    scene = Scene(horizon=sky[0], zenith=sky[1], sun=sun, ambient=rng.uniform(0.3, 0.9))
    randomizer = SceneRandomizer(scene, rng, texture_seeds)
    radius_m = rng.uniform(3, 8)
    high = np.array([*(radius_m + rng.uniform(2, 6, 2)), rng.uniform(4, 8)])
    low = -high * (1, 1, 0)
    build_venue(randomizer, low, high)
    variety = 0.8 * (rng.random() < 0.35)
    gates = _draw_layout(rng, int(rng.integers(3, 10)), radius_m, rng.uniform(0.8, 1.8), variety)
    change_probability = rng.choice([0.15, 1.0])  # the gates of one event usually match
    appearance = draw_appearance(randomizer)
    for index, gate in enumerate(gates):
        frame_m = appearance.frame_width * gate.size_m
        gates[index] = replace(gate, frame_m=frame_m, depth_m=appearance.depth * gate.size_m)
        build_frame(scene, gates[index], appearance, rng)
        build_accessories(randomizer, gates[index], appearance)
        if rng.random() < change_probability:
            appearance = draw_appearance(randomizer)
    return SyntheticScene(scene, gates, low + 0.3, high - 0.3)


def _draw_viewpoint(
    rng: Rng, scene: SyntheticScene, camera: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """Return a position on either side of a gate, and an attitude that usually shows the gate."""
    gate, other = (scene.gates[index] for index in rng.integers(len(scene.gates), size=2))
    half_fov_rad = math.acos(camera.back_project((0, camera.cy))[2])
    min_distance_m = gate.size_m * max(0.6, 0.7 / half_fov_rad)
    distance_m = min_distance_m * math.exp(rng.triangular(0, 1.3, 2.9))
    direction = gate.axes[2] * rng.choice([-1, 1]) + rng.normal(0, (0.5, 0.5, 0.14))
    line = gate.centre_m - other.centre_m
    if (
        other is not gate
        and rng.random() < 0.4
        and abs(line @ gate.axes[2]) > 0.6 * math.hypot(*line)
    ):
        direction = line / math.hypot(*line) + rng.normal(0, 0.1, 3)  # one gate behind the other
        distance_m = min_distance_m * math.exp(rng.uniform(0.2, 1.6))
    position = gate.centre_m + direction * distance_m / math.hypot(*direction)
    position = np.clip(position, scene.low_m, scene.high_m)
    x, y, z = gate.centre_m - position
    yaw_rad = math.atan2(y, x) + rng.normal(0, 0.42 * half_fov_rad)
    pitch_rad = -math.atan2(z, math.hypot(x, y))
    pitch_rad += rng.normal(0.4 * camera.tilt_rad, 0.25 * half_fov_rad)
    if rng.random() < 0.07:
        yaw_rad = rng.uniform(0, math.tau)
        pitch_rad = rng.normal(0, 0.5)
    roll_rad = rng.normal(0, rng.choice([0.1, 0.3, 0.6], p=[0.45, 0.38, 0.17]))
    return position, Rotation.from_euler("xyz", [roll_rad, pitch_rad, yaw_rad]).as_matrix()


def _label_gates(
    gates: list[SyntheticGate], renderer: Renderer, position: np.ndarray, attitude: np.ndarray
) -> tuple[GateLabel, ...]:
    camera = renderer.camera
    world_from_camera = attitude @ camera.body_from_camera
    heading_rad = math.atan2(world_from_camera[1, 2], world_from_camera[0, 2])
    labels = []
    for gate in gates:
        offset = gate.centre_m - position
        if offset @ world_from_camera[:, 2] < 0:
            continue
        side = math.copysign(1, offset @ gate.axes[2])
        right, down, normal = gate.axes * [[side], [1], [side]]
        offset = offset - normal * max(gate.depth_m / 2 - 0.03, 0)  # a deep frame's nearer face
        if gate.is_round:
            right, down = _get_image_aligned_axes(offset, normal, world_from_camera[:, 1])
        size = np.array([gate.width_m, gate.height_m])
        rim = (_ROUND_RIM if gate.is_round else _SQUARE_RIM) * (size + gate.frame_m)
        planar = np.concatenate([[[0, 0]], SQUARE * size, rim])
        points = (offset + planar @ (right, down)) @ world_from_camera
        pixels = camera.project(points)
        if not np.isfinite(pixels[:5]).all():
            continue
        visibility = _measure_visibility(renderer, points[5:], pixels[5:], 0.25 * gate.size_m)
        if visibility < _MIN_LABELLED_VISIBILITY:
            continue
        distance_m = math.hypot(*offset)
        yaw_rad = math.remainder(math.atan2(normal[1], normal[0]) - heading_rad, math.tau)
        label = GateLabel(pixels[1:5], pixels[0], distance_m, yaw_rad, gate.size_m)
        is_oblique = offset @ normal < distance_m * math.cos(_MAX_OBLIQUE_RAD)
        is_tiny = label.side_px < max(_MIN_SIDE_PX, _MIN_FRAME_PX * gate.size_m / gate.frame_m)
        is_ignored = bool(is_oblique or is_tiny or visibility < _MIN_COUNTED_VISIBILITY)
        labels.append(
            replace(
                label,
                is_ignored=is_ignored,
                is_round=gate.is_round,
                aspect=gate.height_m / gate.width_m,
            )
        )
    return tuple(labels)


def _get_image_aligned_axes(
    offset: np.ndarray, normal: np.ndarray, camera_down: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the right and down axes of the square around a ring that looks upright."""
    down = camera_down - offset * (camera_down @ normal) / (offset @ normal + 1e-9)
    down /= math.hypot(*down)
    return np.cross(down, normal), down


def _measure_visibility(
    renderer: Renderer, points: np.ndarray, pixels: np.ndarray, tolerance_m: float
) -> float:
    """Return the unoccluded share of those `points` that are inside the last rendered image."""
    height, width = renderer.nearness.shape
    is_inside = ((pixels >= 0) & (pixels <= (width - 1, height - 1))).all(axis=1)
    if is_inside.sum() < 2:
        return 0.0
    x, y = np.rint(pixels[is_inside]).astype(int).T
    distances_m = np.linalg.norm(points[is_inside], axis=1)
    return float(np.mean(renderer.nearness[y, x] * (distances_m - tolerance_m) < 1))
