"""Random gate appearances, and their geometry in a scene."""

import math
from dataclasses import dataclass, replace

import numpy as np

from holeshot.simulators.builtin.render import Paint, Scene, textures
from holeshot.simulators.builtin.render.scene_randomizer import UP, SceneRandomizer
from holeshot.simulators.builtin.render.textures import draw_colour
from holeshot.training.gates import prints

_RING_SEGMENTS = 24
_SIGNS = ((-1, -1), (1, -1), (1, 1), (-1, 1))


@dataclass(frozen=True, slots=True)
class SyntheticGate:
    centre_m: np.ndarray
    axes: np.ndarray  # rows: right, down and normal, in world axes
    width_m: float
    height_m: float
    is_round: bool = False
    frame_m: float = 0.15
    depth_m: float = 0.06  # 0 for round tubes

    @property
    def size_m(self) -> float:
        return math.sqrt(self.width_m * self.height_m)


@dataclass(frozen=True, slots=True)
class GateAppearance:
    """Lengths are relative to the size of the opening."""

    frame_width: float
    depth: float  # 0 for round tubes
    beam_paint: Paint
    post_paint: Paint
    corner_paint: Paint
    edge_paint: Paint
    shade_sigma: float = 0.0  # of the log brightness of each bar
    is_printed: bool = False


def draw_appearance(randomizer: SceneRandomizer) -> GateAppearance:
    """Return a pipe, batten, lit, chequered or printed frame."""
    rng = randomizer.rng
    kind = rng.random()
    if kind < 0.4:
        return _draw_printed_appearance(rng)
    colour = prints.draw_vivid_colour(rng)
    width = rng.uniform(0.02, 0.08) if rng.random() < 0.6 else 0.08 * 5 ** rng.random()
    depth = 0.0 if width < 0.14 and rng.random() < 0.4 else min(width, rng.uniform(0.02, 0.2))
    paint = Paint(
        np.multiply(colour, 1.2), randomizer.draw_texture(textures.make_mottled), rng.uniform(1, 8)
    )
    if kind < 0.47:
        paint = Paint(np.multiply(colour, rng.uniform(1, 2.5)), glows=True)
    elif kind < 0.57:
        width = rng.uniform(0.07, 0.28)
        depth = width * rng.uniform(0.2, 1)
        checks = prints.make_checks(colour, prints.draw_ink_colour(rng, colour), 8)
        paint = Paint((rng.uniform(220, 340),) * 3, checks, width * 12 / rng.uniform(1, 3.5))
    corner = paint
    if (corner_kind := rng.random()) < 0.08:
        corner = Paint(draw_colour(rng))
    elif corner_kind < 0.2:
        checks = prints.make_checks(prints.WHITE, prints.BLACK, int(rng.integers(2, 5)))
        corner = Paint(texture=checks)
    return GateAppearance(width, depth, paint, paint, corner, paint, rng.uniform(0, 0.3))


def _draw_printed_appearance(rng: np.random.Generator) -> GateAppearance:
    width = rng.uniform(0.12, 0.45)
    colour = prints.draw_vivid_colour(rng)
    if (kind := rng.random()) < 0.35:
        colour = tuple(np.multiply(colour, rng.uniform(0.1, 0.55)).tolist())
    elif kind < 0.47:
        colour = draw_colour(rng)
    ink = prints.draw_ink_colour(rng, colour)
    check_rows = int(rng.integers(2, 7)) * (rng.random() < 0.55)
    post_colour = colour if rng.random() < 0.75 else prints.draw_vivid_colour(rng)
    beam, post = (
        prints.make_banner(rng, 1 / width, each, ink, check_rows) for each in (colour, post_colour)
    )
    corner = prints.make_checks(ink if check_rows else colour, colour, check_rows or 1)
    if not check_rows and rng.random() < 0.25:
        corner = prints.make_sign(rng)
    tint = (rng.uniform(190, 330),) * 3
    glows = rng.random() < 0.2
    beam_paint, post_paint, corner_paint = (
        Paint(tint, each, glows=glows) for each in (beam, post, corner)
    )
    edge = Paint(colour if rng.random() < 0.5 else draw_colour(rng))
    depth = 0.01 * 25 ** rng.random()
    return GateAppearance(
        width, depth, beam_paint, post_paint, corner_paint, edge, rng.uniform(0, 0.15), True
    )


def build_frame(
    scene: Scene, gate: SyntheticGate, appearance: GateAppearance, rng: np.random.Generator
) -> None:
    """Add the frame alone, without supports."""
    if gate.is_round:
        _build_ring(scene, gate, appearance)
        return
    right, down, normal = gate.axes
    half_axes = right * gate.width_m / 2, down * gate.height_m / 2
    frame_m = gate.frame_m
    faces = normal * gate.depth_m / 2, normal * -gate.depth_m / 2
    for sign in (-1, 1):
        for along, across, outward, paint in (
            (half_axes[0], half_axes[1] * sign, down * sign, appearance.beam_paint),
            (half_axes[1], half_axes[0] * sign, right * sign, appearance.post_paint),
        ):
            shade = math.exp(rng.normal(0, appearance.shade_sigma))
            paint = replace(paint, colour=np.multiply(paint.colour, shade))
            start = gate.centre_m + across - along
            overhang = along * frame_m / np.linalg.norm(along)
            if not gate.depth_m:
                start = start + outward * frame_m / 2 - 0.8 * overhang
                scene.rod(start, start + 2 * along + 1.6 * overhang, frame_m / 2, paint)
                continue
            bottom = start + outward * frame_m * (sign > 0)
            for face in faces:
                scene.panel(bottom + face, 2 * along, outward * frame_m * -sign, paint)
            scene.panel(start + faces[1], 2 * along, 2 * faces[0], appearance.edge_paint)
            outer = start + outward * frame_m - overhang + faces[1]
            scene.panel(outer, 2 * (along + overhang), 2 * faces[0], appearance.edge_paint)
    if not gate.depth_m and appearance.corner_paint is appearance.beam_paint:
        return
    for x, y in _SIGNS:
        corner = gate.centre_m + x * half_axes[0] + y * half_axes[1]
        for face in faces if gate.depth_m else (normal * frame_m / 2, normal * -frame_m / 2):
            edges = right * x * frame_m, down * y * frame_m
            scene.panel(corner + face, *edges, appearance.corner_paint)


def _build_ring(scene: Scene, gate: SyntheticGate, appearance: GateAppearance) -> None:
    right, down, normal = gate.axes
    radius_m = gate.width_m / 2
    half_tangent = math.tan(math.pi / _RING_SEGMENTS)
    face = normal * gate.depth_m / 2
    for index in range(_RING_SEGMENTS):
        angle = index * math.tau / _RING_SEGMENTS
        outward = right * math.cos(angle) + down * math.sin(angle)
        along = (down * math.cos(angle) - right * math.sin(angle)) * half_tangent
        paint = appearance.beam_paint if index % 6 else appearance.corner_paint
        inner = gate.centre_m + outward * radius_m
        outer_along = along * (radius_m + gate.frame_m)
        if not gate.depth_m:
            middle = inner + outward * gate.frame_m / 2
            scene.rod(middle - outer_along, middle + outer_along, gate.frame_m / 2, paint)
            continue
        for offset in (face, -face):
            scene.panel(
                inner - outer_along + offset, 2 * outer_along, outward * gate.frame_m, paint
            )
        for start in (inner, inner + outward * gate.frame_m):
            scene.panel(
                start - outer_along - face, 2 * outer_along, 2 * face, appearance.edge_paint
            )


def build_accessories(
    randomizer: SceneRandomizer, gate: SyntheticGate, appearance: GateAppearance
) -> None:
    """Add supports and, at random, a sign, a truss, a catch net and a shadow."""
    rng = randomizer.rng
    scene = randomizer.scene
    _build_supports(randomizer, gate, appearance)
    right, down, normal = gate.axes
    half_x = right * (gate.width_m / 2 + gate.frame_m)
    half_y = down * (gate.height_m / 2 + gate.frame_m)
    outer = np.array([gate.centre_m + x * half_x + y * half_y for x, y in _SIGNS])
    back = normal * rng.choice([-1, 1])
    if rng.random() < 0.2:
        side_m = gate.size_m * rng.uniform(0.2, 0.5)
        start = outer[0] + 2 * half_x * rng.uniform(-0.1, 1) + down * gate.frame_m * rng.random()
        paint = Paint(texture=prints.make_sign(rng))
        scene.panel(start - back * (gate.depth_m / 2 + 0.02), right * side_m, -down * side_m, paint)
    if gate.is_round:
        return
    if appearance.is_printed and rng.random() < 0.25:
        paint = Paint((rng.uniform(30, 300),) * 3)
        inset = (outer - gate.centre_m) * gate.width_m / (gate.width_m + 1.7 * gate.frame_m)
        joints = gate.centre_m + inset + back * (gate.depth_m / 2 + 0.05)
        for index in range(4):
            _build_ladder(scene, joints[index - 1], joints[index], back * 0.2 * gate.size_m, paint)
    if rng.random() < (0.22 if appearance.is_printed else 0.03):
        colour = (rng.uniform(8, 70),) * 3 if rng.random() < 0.8 else draw_colour(rng)
        paint = Paint(colour, randomizer.draw_texture(textures.make_mottled), rng.uniform(0.5, 5))
        rim = outer + back * gate.depth_m / 2
        extent = back * gate.size_m * rng.uniform(0.5, 1.5)
        scene.panel(rim[0] + extent, 2 * half_x, 2 * half_y, paint)
        for index in range(4):
            scene.panel(rim[index - 1], rim[index] - rim[index - 1], extent, paint)
    if rng.random() < 0.2:
        shadow = (outer + outer[:, 2:] * np.append(rng.normal(0, 0.7, 2), 0)) * (1, 1, 0)
        paint = Paint((rng.uniform(10, 70),) * 3)
        for index in range(4):
            edge = shadow[index] - shadow[index - 1]
            across = (shadow[index - 3] - shadow[index]) * gate.frame_m / (gate.size_m * 1.5)
            if np.linalg.norm(np.cross(edge, across)) > 1e-4:
                scene.panel(shadow[index - 1] + UP * 0.03, edge, across, paint)


def _build_ladder(
    scene: Scene, start: np.ndarray, end: np.ndarray, gap: np.ndarray, paint: Paint
) -> None:
    scene.rod(start, end, 0.02, paint)
    scene.rod(start + gap, end + gap, 0.02, paint)
    joints = (np.linspace(start, end, 7) + np.outer(np.arange(7) % 2, gap)).tolist()
    for index in range(6):
        scene.rod(joints[index], joints[index + 1], 0.012, paint)


def _build_supports(
    randomizer: SceneRandomizer, gate: SyntheticGate, appearance: GateAppearance
) -> None:
    """Add one post, two legs, wires from above, or nothing."""
    rng = randomizer.rng
    scene = randomizer.scene
    paint = appearance.edge_paint if rng.random() < 0.5 else Paint(draw_colour(rng))
    radius_m = rng.uniform(0.008, max(0.025, min(gate.frame_m / 2, 0.06)))
    half_x = gate.axes[0] * (gate.width_m + gate.frame_m) / 2
    half_y = gate.axes[1] * (gate.height_m + gate.frame_m) / 2
    kind = rng.random()
    if kind < 0.7:
        for side in (0,) if kind < 0.35 else (-1, 1):
            top = gate.centre_m + half_x * side + half_y * (not (gate.is_round and side))
            scene.rod(top * (1, 1, 0) - UP * 0.01, top, radius_m, paint)
            scene.box(top * (1, 1, 0), rng.uniform(0.05, (0.5, 0.5, 0.2)), Paint(draw_colour(rng)))
    elif kind < 0.85:
        for side in (-1, 1):
            top = gate.centre_m + half_x * side - half_y * (not gate.is_round)
            scene.rod(top, top + UP * 6, 0.005, paint)
