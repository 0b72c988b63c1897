"""The stadium's scene: ground, stands, cones and gates, varied by a seed."""

import colorsys
import functools
import math
from dataclasses import dataclass

import numpy as np

from holeshot.protocol import Camera, Gate, InputError
from holeshot.simulators.builtin.render import Paint, Scene, textures
from holeshot.simulators.builtin.scene_environment import SceneEnvironment
from holeshot.simulators.builtin.stadium.layout import (
    CONE_SPACING_M,
    FIELD_M,
    LANE_M,
    get_centerline,
    get_cone_positions_m,
)
from holeshot.simulators.builtin.stadium.quad import CAMERA
from holeshot.simulators.tracks import Track

GROUNDS = {"grass": (75, 135, 55), "snow": (255, 255, 255), "dirt": (150, 112, 75)}
UNSEEN_GROUND = "paving"  # held out: never sampled, and never used in training
_LEFT_CONE = (255, 90, 15)
_RIGHT_CONE = (15, 90, 255)
_RUN_OFF_M = 10.0  # from the field to the stands
_PATTERN_COUNT = 24  # per texture kind; generating one costs more than a frame


@dataclass(frozen=True, slots=True)
class StadiumAppearance:
    ground: str | Paint | None = None  # None lets the seed choose from GROUNDS
    cone_spacing_m: float = CONE_SPACING_M

    def __post_init__(self) -> None:
        if isinstance(self.ground, str) and self.ground not in (*GROUNDS, UNSEEN_GROUND):
            known = ", ".join([*GROUNDS, UNSEEN_GROUND])
            raise InputError(f"there is no ground {self.ground!r}; choose from {known}")


class Stadium(SceneEnvironment):
    """The stadium as an `Environment` of the built-in simulator."""

    def __init__(
        self,
        track: Track,
        camera: Camera | None,
        seed: int,
        light: float,
        appearance: StadiumAppearance | None = None,
    ) -> None:
        scene_rng = np.random.default_rng([seed, 13])
        scene = _build_scene(track, appearance or StadiumAppearance(), scene_rng)
        super().__init__(scene, camera or CAMERA, light, np.random.default_rng([seed, 12]))


def _build_scene(track: Track, appearance: StadiumAppearance, rng: np.random.Generator) -> Scene:
    if not track.path:
        raise InputError(f"{track.name} has no path, which the stadium environment requires")
    clear, overcast, dusk = rng.dirichlet([0.7, 0.5, 0.3])
    daylight = np.array([1 - 0.2 * overcast - 0.1 * dusk] * 3) * (1, 1 - dusk / 5, 1 - dusk / 3)
    bearing = rng.uniform(0, math.tau)
    scene = Scene(
        horizon=np.dot(
            (clear, overcast, dusk), [(195, 215, 235), (200, 200, 205), (250, 170, 110)]
        ),
        zenith=np.dot((clear, overcast, dusk), [(70, 130, 225), (150, 155, 165), (60, 65, 130)]),
        sun=(math.cos(bearing), math.sin(bearing), rng.uniform(0.3, 2)),
        ambient=0.45 + 0.4 * overcast,
    )
    sampled_ground = str(rng.choice(list(GROUNDS)))
    ground = _create_ground_paint(
        appearance.ground or sampled_ground, np.random.default_rng(rng.integers(1 << 32))
    )
    scene.ground(Paint(ground.colour * daylight, ground.texture, ground.tile_m))
    _add_pitch_lines(scene, Paint(235 * daylight))
    _add_stands(scene, daylight, rng)
    for gate in track.unique_gates:
        _add_gate(scene, gate, rng)
    line = get_centerline(track.path)
    for left_m, colour in (LANE_M / 2, _LEFT_CONE), (-LANE_M / 2, _RIGHT_CONE):
        paint = Paint(tuple(colour * daylight))
        for x, y in get_cone_positions_m(line, left_m, appearance.cone_spacing_m).tolist():
            scene.cone((x, y, 0.0), 0.28, 0.75, paint)
    return scene


def _create_ground_paint(ground: str | Paint, rng: np.random.Generator) -> Paint:
    if isinstance(ground, Paint):
        return ground
    pattern = int(rng.integers(_PATTERN_COUNT))
    if ground == UNSEEN_GROUND:
        return Paint((165, 150, 150) * rng.uniform(0.9, 1.1, 3), textures.make_tiles(pattern), 6.0)
    tint = GROUNDS[ground] * rng.uniform(0.95, 1.05, 3) * rng.uniform(0.85, 1.15)
    texture = textures.make_mottled(pattern, 0.07 if ground == "snow" else 0.16, 1.0)
    return Paint(tint, texture, rng.uniform(10, 25))


def _add_pitch_lines(scene: Scene, paint: Paint) -> None:
    for x in -52.5, 0.0, 52.5:
        scene.panel((x, -34, 0.01), (0.15, 0, 0), (0, 68, 0), paint)
    for y in -34.0, 34.0:
        scene.panel((-52.5, y, 0.01), (105, 0, 0), (0, 0.15, 0), paint)


def _add_stands(scene: Scene, daylight: np.ndarray, rng: np.random.Generator) -> None:
    """Add a hoarding and seats on each side, and a floodlight in each corner."""
    half = np.array([*np.divide(FIELD_M, 2) + _RUN_OFF_M, 0])
    corners = [half * (x, y, 0) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
    pattern = functools.partial(rng.integers, _PATTERN_COUNT)
    for corner, next_corner in zip(corners, corners[1:] + corners[:1], strict=True):
        side = next_corner - corner
        outward = np.array([side[1], -side[0], 0]) / np.linalg.norm(side)
        lettering = textures.make_lettering(int(pattern()))
        scene.panel(
            corner,
            side,
            (0, 0, 2.0),
            Paint(_sample_saturated_colour(rng) * daylight, lettering, 4.0),
        )
        crowd = Paint(220 * daylight, textures.make_clutter(int(pattern())), rng.uniform(8, 20))
        rake = 25 * outward + (0, 0, rng.uniform(12, 24))
        scene.panel(corner + np.array([0, 0, 2.0]), side, rake, crowd)
        lamp = corner * 1.05 + (0, 0, 38)
        scene.rod(corner * 1.05, lamp, 0.5, Paint((120, 120, 125)))
        scene.ball(lamp, 2.5, Paint((255, 255, 235), glows=True))


def _add_gate(scene: Scene, gate: Gate, rng: np.random.Generator) -> None:
    texture = (None, None, textures.make_checks(), textures.make_lettering(0))[rng.integers(4)]
    paint = Paint(_sample_saturated_colour(rng), texture, 2 * gate.frame_m)
    scene.gate(gate, paint)
    x, y, z = gate.position_m
    for side in -1, 1:
        left_m = side * (gate.size_m + gate.frame_m) / 2
        foot = (x - left_m * math.sin(gate.yaw_rad), y + left_m * math.cos(gate.yaw_rad))
        top_m = z - gate.size_m / 2 - gate.frame_m + 0.01
        scene.rod((*foot, 0), (*foot, top_m), 0.05, Paint((50, 50, 55)))


def _sample_saturated_colour(rng: np.random.Generator) -> np.ndarray:
    return 255 * np.array(colorsys.hsv_to_rgb(*rng.uniform((0, 0.3, 0.6), 1)))
