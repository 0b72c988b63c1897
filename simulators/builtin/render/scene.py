"""A scene of flat faces, in metres, with z up."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from holeshot.protocol import Gate
from holeshot.simulators.builtin.render import faces
from holeshot.simulators.builtin.render.textures import Texture
from holeshot.simulators.geometry import FRAME_DEPTH_M

Point = Sequence[float] | np.ndarray
Colour = Sequence[float] | np.ndarray  # RGB, 0 to 255

_RING_SEGMENTS = 32


@dataclass(frozen=True, slots=True)
class Paint:
    colour: Colour = (255, 255, 255)  # tints the texture
    texture: Texture | None = None
    tile_m: float | None = None  # the texture repeats at this length; None fits it to each face
    glows: bool = False  # emissive: not shaded


# Emissive, so that a monochrome camera sees it: plain orange has the luminance of a typical wall.
GATE_PAINT = Paint((255, 155, 45), glows=True)


class Scene:
    """Shapes to render. Those outside the view cost almost nothing."""

    def __init__(
        self,
        *,
        horizon: Colour = (200, 215, 230),
        zenith: Colour = (90, 140, 220),
        sun: Point = (0.4, 0.3, 0.85),
        ambient: float = 0.6,
    ) -> None:
        """Create an empty scene.

        Args:
            horizon: The sky's colour at the horizon.
            zenith: The sky's colour overhead.
            sun: The direction towards the light.
            ambient: The relative brightness of a face that points away from the light.
        """
        self.sky = np.array([horizon, zenith], np.float32)
        self.light = np.array([*np.divide(sun, np.linalg.norm(sun)), ambient])
        self._rows: list[tuple[float, ...]] = []
        self._textures: dict[Texture, int] = {}
        self._faces = np.empty((0, faces.FACE_COLUMNS))
        self._texels = np.empty((0, 1), np.uint32)

    def __len__(self) -> int:
        """Return the number of faces, which is the `start` of the next shape for `replace`."""
        return len(self._faces) + len(self._rows)

    def panel(self, corner: Point, along: Point, up: Point, paint: Paint) -> None:
        """Add a parallelogram, from a corner and its two edges."""
        self._add_face(faces.PANEL, corner, along, up, paint)

    def triangle(self, a: Point, b: Point, c: Point, paint: Paint) -> None:
        self._add_face(faces.TRIANGLE, a, _add_scaled(b, a, -1), _add_scaled(c, a, -1), paint)

    def disc(self, centre: Point, radius_m: float, paint: Paint) -> None:
        """Add a horizontal disc."""
        corner = _add_scaled(centre, (1, 1, 0), -radius_m)
        self._add_face(faces.DISC, corner, (2 * radius_m, 0, 0), (0, 2 * radius_m, 0), paint)

    def ground(self, paint: Paint, reach_m: float = 1000.0, height_m: float = 0.0) -> None:
        """Add a ground plane. Put markings 1 cm above it, to avoid z-fighting."""
        side = 2 * reach_m
        self.panel((-reach_m, -reach_m, height_m), (side, 0, 0), (0, side, 0), paint)

    def rod(self, start: Point, end: Point, radius_m: float, paint: Paint) -> None:
        """Add a pole, tube or wire, drawn as a billboard."""
        self._add_face(faces.ROD, start, _add_scaled(end, start, -1), (2 * radius_m, 0, 0), paint)

    def ball(self, centre: Point, radius_m: float, paint: Paint) -> None:
        self._add_face(faces.BALL, centre, (2 * radius_m, 0, 0), (0, 2 * radius_m, 0), paint)

    def cone(self, foot: Point, radius_m: float, height_m: float, paint: Paint) -> None:
        tip = _add_scaled(foot, (0, 0, 1), height_m)
        angles = [i * math.tau / 6 for i in range(7)]
        rim = [
            _add_scaled(foot, (math.cos(angle), math.sin(angle), 0), radius_m) for angle in angles
        ]
        for a, b in itertools.pairwise(rim):
            self._add_face(
                faces.TRIANGLE, a, _add_scaled(b, a, -1), _add_scaled(tip, a, -1), paint, solid=True
            )

    def box(self, centre: Point, size_m: Point, paint: Paint, yaw_rad: float = 0.0) -> None:
        sin, cos = math.sin(yaw_rad), math.cos(yaw_rad)
        x = (size_m[0] * cos, size_m[0] * sin, 0.0)
        y = (-size_m[1] * sin, size_m[1] * cos, 0.0)
        self._add_box(centre, x, y, (0.0, 0.0, size_m[2]), paint)

    def _add_box(self, centre: Point, x: Point, y: Point, z: Point, paint: Paint) -> None:
        """Add a box from its three edges, in right-handed order."""
        low = _add_scaled(_add_scaled(_add_scaled(centre, x, -0.5), y, -0.5), z, -0.5)
        back_x, back_y = _add_scaled((0, 0, 0), x, -1), _add_scaled((0, 0, 0), y, -1)
        for corner, along, up in (
            (low, x, z),
            (_add_scaled(low, x), y, z),
            (_add_scaled(_add_scaled(low, x), y), back_x, z),
            (_add_scaled(low, y), back_y, z),
            (_add_scaled(low, z), x, y),
            (low, y, x),
        ):
            self._add_face(faces.PANEL, corner, along, up, paint, solid=True)

    def gate(self, gate: Gate, paint: Paint = GATE_PAINT) -> None:
        """Add a gate's frame, without legs. A waypoint has none."""
        if gate.shape == "round":
            self._add_ring(gate, paint)
        elif gate.shape == "square":
            forward, left, up = gate.world_from_gate.T
            half_width_m, half_height_m = gate.half_size_m
            bar_m = gate.frame_m
            depth = forward * FRAME_DEPTH_M
            for side in (-1, 1):
                post = gate.position_m + left * side * (half_width_m + bar_m / 2)
                beam = gate.position_m + up * side * (half_height_m + bar_m / 2)
                self._add_box(post, depth, left * bar_m, up * 2 * half_height_m, paint)
                self._add_box(beam, depth, left * 2 * (half_width_m + bar_m), up * bar_m, paint)

    def _add_ring(self, gate: Gate, paint: Paint) -> None:
        """Add a polygonal ring, whose inner sides are tangent to the opening."""
        forward, left, up = gate.world_from_gate.T
        inner_m = gate.size_m / 2
        side_per_radius = 2 * math.tan(math.pi / _RING_SEGMENTS)
        depth = forward * FRAME_DEPTH_M
        for angle_rad in np.arange(_RING_SEGMENTS) * math.tau / _RING_SEGMENTS:
            radial = left * math.cos(angle_rad) + up * math.sin(angle_rad)
            tangent = up * math.cos(angle_rad) - left * math.sin(angle_rad)
            bar = radial * gate.frame_m
            side = tangent * side_per_radius * (inner_m + gate.frame_m)
            low = gate.position_m + radial * inner_m - side / 2 - depth / 2
            for corner, along, across in (
                (low, side, bar),
                (low + depth, bar, side),
                (low, depth, side),
                (low + bar, side, depth),
            ):
                self._add_face(faces.PANEL, corner, along, across, paint, solid=True)

    def replace(self, start: int, other: Scene) -> None:
        """Overwrite the faces from index `start` with those of `other`, to move a shape."""
        rows, _ = other.get_arrays()
        texture_indices = [
            self._textures.setdefault(t, len(self._textures)) for t in other._textures
        ]
        self.get_arrays()[0][start : start + len(rows)] = rows
        textures = np.array([*texture_indices, -1])[rows[:, faces.TEXTURE].astype(int)]
        self._faces[start : start + len(rows), faces.TEXTURE] = textures

    def get_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the faces and texels in the ray caster's layout."""
        if self._rows:
            self._faces = np.concatenate([self._faces, self._rows])
            self._rows = []
        if len(self._texels) != len(self._textures):
            self._texels = np.stack([texture.texels for texture in self._textures])
        return self._faces, self._texels

    def _add_face(
        self, kind: int, corner: Point, along: Point, up: Point, paint: Paint, solid: bool = False
    ) -> None:
        texture = -1
        if paint.texture is not None:
            texture = self._textures.setdefault(paint.texture, len(self._textures))
        shading = (*paint.colour, texture, paint.tile_m or 0.0, paint.glows)
        self._rows.append((*corner, *along, *up, *shading, kind, solid))


def _add_scaled(start: Point, direction: Point, scale: float = 1.0) -> tuple[float, float, float]:
    return (
        start[0] + direction[0] * scale,
        start[1] + direction[1] * scale,
        start[2] + direction[2] * scale,
    )
