"""Random rooms and props."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from holeshot.simulators.builtin.render import textures
from holeshot.simulators.builtin.render.scene import Paint, Point, Scene
from holeshot.simulators.builtin.render.textures import draw_colour

Rng = np.random.Generator
UP = np.array([0.0, 0.0, 1.0])


class SceneRandomizer:
    """Adds random objects to `scene`, with texture seeds from `texture_seeds`."""

    def __init__(self, scene: Scene, rng: Rng, texture_seeds: range) -> None:
        self.scene = scene
        self.rng = rng
        self._seeds = texture_seeds

    def draw_texture(self, make: Callable[[int], textures.Texture]) -> textures.Texture:
        return make(self._seeds[self.rng.integers(len(self._seeds))])

    def draw_surface(self, colour: Point | None = None) -> Paint:
        """Return a paint for a wall, a floor or furniture."""
        rng = self.rng
        make = (
            _make_smooth,
            _make_smooth,
            _make_rough,
            textures.make_stripes,
            textures.make_tiles,
        )[rng.integers(5)]
        colour = draw_colour(rng) if colour is None else colour
        return Paint(colour, self.draw_texture(make), rng.uniform(1.5, 7))

    def draw_bare_floor(self) -> Paint:
        squares = textures.make_checks(int(self.rng.integers(0, 10)) * 28)
        return Paint(np.add(draw_colour(self.rng), 80), squares, self.rng.uniform(1, 4))

    def draw_picture(self, tile_m: float | None = None) -> Paint:
        make = (
            textures.make_clutter if tile_m or self.rng.random() < 0.75 else textures.make_lettering
        )
        return Paint((self.rng.uniform(110, 330),) * 3, self.draw_texture(make), tile_m)

    def draw_paint(self) -> Paint:
        kind = self.rng.random()
        if kind < 0.4:
            return Paint(draw_colour(self.rng))
        return self.draw_surface() if kind < 0.75 else self.draw_picture()

    def draw_lamp(self) -> Paint:
        return Paint(self.rng.uniform(0.85, 1.0, 3) * self.rng.uniform(260, 600), glows=True)

    def add_wall(
        self, corner: np.ndarray, along: np.ndarray, height_m: float, paint: Paint
    ) -> None:
        """Add a wall with posters, doors, windows and beams. The room is left of `along`."""
        rng = self.rng
        scene = self.scene
        scene.panel(corner, along, UP * height_m, paint)
        length_m = float(np.linalg.norm(along))
        direction = along / length_m
        inward = np.array([-direction[1], direction[0], 0.0])
        for layer in range(rng.integers(2, 3 + int(length_m / 2))):
            width, height = rng.uniform(0.6, 5), rng.uniform(0.6, min(3.5, height_m))
            bottom = rng.uniform(0, height_m - height) * (rng.random() < 0.6)
            kind = rng.random()
            panel_paint = self.draw_lamp() if kind < 0.08 else self.draw_paint()
            if kind > 0.8:
                width, panel_paint = width * 3, self.draw_picture(rng.uniform(2, 6))
            width = min(width, length_m)
            start = (
                corner + direction * rng.uniform(0, length_m - width) + inward * 0.01 * (layer + 1)
            )
            scene.panel(start + UP * bottom, direction * width, UP * height, panel_paint)
        beam = Paint(draw_colour(rng))
        for _ in range(rng.integers(0, 4)):
            foot = corner + along * rng.random() + inward * 0.5
            self.add_beam(foot, foot + UP * height_m, beam)
        if rng.random() < 0.5:
            start = corner + inward * 0.5 + UP * rng.uniform(0.5, 1) * height_m
            self.add_beam(start, start + along, beam)

    def add_beam(self, start: np.ndarray, end: np.ndarray, paint: Paint) -> None:
        """Add a pipe or a truss."""
        rng = self.rng
        if rng.random() < 0.65:
            return self.scene.rod(start, end, rng.uniform(0.02, 0.15), paint)
        span = end - start
        gap = rng.uniform(0.2, 0.4) * (np.array([0.7, 0.7, 0.0]) if span[2] else UP)
        self.scene.rod(start, end, 0.03, paint)
        self.scene.rod(start + gap, end + gap, 0.03, paint)
        count = min(int(np.linalg.norm(span) / 0.4) + 1, 24)
        joints = [(start + span * i / count + gap * (i % 2)).tolist() for i in range(count + 1)]
        for a, b in itertools.pairwise(joints):
            self.scene.rod(a, b, 0.015, paint)

    def add_ceiling(self, low: np.ndarray, high: np.ndarray) -> None:
        rng = self.rng
        scene = self.scene
        x, y, _ = high - low
        scene.panel((low[0], low[1], high[2]), (x, 0, 0), (0, y, 0), self.draw_surface())
        lamp = self.draw_lamp()
        length, width = rng.uniform(0.5, 4), rng.uniform(0.1, 0.5)
        for a in np.linspace(low[0], high[0], rng.integers(4, 7))[1:-1]:
            for b in np.linspace(low[1], high[1], rng.integers(4, 7))[1:-1]:
                scene.panel((a, b, high[2] - 0.1), (length, 0, 0), (0, width, 0), lamp)

    def add_floor_marks(self, low: np.ndarray, high: np.ndarray, count: int) -> None:
        """Add mats and painted lines."""
        rng = self.rng
        for layer in range(count):
            corner = (*rng.uniform(low[:2], high[:2]), low[2] + 0.002 * (layer + 1))
            length, width = rng.uniform(1, 4, 2) if rng.random() < 0.5 else (12, 0.08)
            if rng.random() < 0.5:
                length, width = width, length
            self.scene.panel(corner, (length, 0, 0), (0, width, 0), self.draw_paint())

    def add_prop(self, foot: np.ndarray) -> None:
        """Add a crate, board, table, pole, cone or person within 1.2 m of `foot`."""
        rng = self.rng
        scene = self.scene
        kind = rng.random()
        yaw_rad = rng.uniform(0, math.tau)
        paint = self.draw_paint()
        direction = np.array([math.cos(yaw_rad), math.sin(yaw_rad), 0.0])
        if kind < 0.35:
            size = rng.uniform(0.2, (1.6, 1.6, 2.2))
            scene.box(foot + UP * size[2] / 2, size, paint, yaw_rad)
        elif kind < 0.55:
            width, height = rng.uniform(0.6, 2.4, 2)
            bottom = UP * rng.uniform(0, 1) * rng.integers(2)
            scene.panel(
                foot - direction * width / 2 + bottom, direction * width, UP * height, paint
            )
        elif kind < 0.68:
            height = rng.uniform(0.5, 1.1)
            half = rng.uniform(0.4, 0.9)
            scene.box(foot + UP * height, (2 * half, 0.7, 0.05), paint, yaw_rad)
            scene.box(foot + UP * (height + 0.2), rng.uniform(0.1, 0.5, 3), self.draw_paint())
            for leg in (foot - direction * half, foot + direction * half):
                scene.rod(leg, leg + UP * height, 0.025, paint)
        elif kind < 0.82:
            scene.rod(foot, foot + UP * rng.uniform(1, 4), rng.uniform(0.015, 0.2), paint)
        elif kind < 0.9:
            scene.cone(foot, 0.18, rng.uniform(0.3, 0.8), Paint((255, rng.uniform(60, 200), 20)))
        else:
            for side in (-0.12, 0.12):
                scene.rod(foot + direction * side, foot + UP, 0.08, paint)
            scene.rod(foot + UP * 0.85, foot + UP * 1.5, 0.21, self.draw_paint())
            scene.ball(
                foot + UP * 1.62, 0.12, Paint(np.array([230, 175, 145]) * rng.uniform(0.3, 1))
            )


def get_walls(low: np.ndarray, high: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the corner and the direction vector of each wall, anticlockwise."""
    outline = [(low[0], low[1]), (high[0], low[1]), (high[0], high[1]), (low[0], high[1])]
    corners = np.array([(x, y, low[2]) for x, y in outline])
    return list(zip(corners, np.roll(corners, -1, axis=0) - corners, strict=True))


def _make_smooth(seed: int) -> textures.Texture:
    return textures.make_mottled(seed, 0.08, 1.8)


def _make_rough(seed: int) -> textures.Texture:
    return textures.make_mottled(seed, 0.15, 1.0)
