"""Random surroundings for gates, with objects that are easily mistaken for gates."""

import colorsys
import math

import numpy as np

from holeshot.simulators.builtin.render import Paint, textures
from holeshot.simulators.builtin.render.scene_randomizer import UP, SceneRandomizer, get_walls
from holeshot.simulators.builtin.render.textures import draw_colour
from holeshot.training.gates import prints


def build_venue(randomizer: SceneRandomizer, low: np.ndarray, high: np.ndarray) -> None:
    """Add a room, an arena, a park, an abstract game level or a bare floor around a box."""
    rng = randomizer.rng
    kind = rng.random()
    if kind < 0.05:
        randomizer.scene.ground(randomizer.draw_bare_floor(), 100)
        return
    if kind < 0.42:
        _build_room(randomizer, low, high)
    elif kind < 0.7:
        scale = np.array([*rng.uniform(1.2, 2.5, 2), rng.uniform(1, 1.6)])
        _build_room(randomizer, low * scale, high * scale)
        _build_rigging(randomizer, low * scale, high * scale)
    elif kind < 0.9:
        _build_park(randomizer, high)
    else:
        _build_game_level(randomizer, high)
    for _ in range(rng.integers(0, 7)):
        randomizer.add_prop(rng.uniform(low, high) * (1, 1, 0))
    for _ in range(rng.integers(0, 7)):
        _build_sign(randomizer, rng.uniform(low, high) * (0.8, 0.8, 0), rng.uniform(0, math.tau))
    if rng.random() < 0.15:
        _build_net(randomizer, rng.uniform(low, high) * (1, 1, 0), rng.uniform(0, math.tau))


def _build_room(randomizer: SceneRandomizer, low: np.ndarray, high: np.ndarray) -> None:
    rng = randomizer.rng
    randomizer.scene.ground(randomizer.draw_surface(), 100)
    randomizer.add_floor_marks(low, high, int(rng.integers(0, 8)))
    if rng.random() < 0.85:
        randomizer.add_ceiling(low, high)
    colour = draw_colour(rng)
    for corner, along in get_walls(low, high):
        paint = randomizer.draw_surface(colour if rng.random() < 0.6 else None)
        if (kind := rng.random()) < 0.2:
            paint = randomizer.draw_picture(rng.uniform(3, 9))
        elif kind < 0.3:
            paint = _draw_grid_paint(rng, colour)
        randomizer.add_wall(corner, along, high[2], paint)
        inward = np.array([-along[1], along[0], 0]) / np.linalg.norm(along)
        yaw_rad = math.atan2(inward[1], inward[0])
        for _ in range(rng.integers(0, 14)):
            randomizer.add_prop(corner + along * rng.random() + inward * rng.uniform(0.5, 2.5))
        for _ in range(rng.integers(0, 5)):
            foot = corner + along * rng.random() + inward * rng.uniform(0.3, 1.5)
            _build_decoy(randomizer, foot + UP * rng.uniform(0.8, 3), yaw_rad)
        if rng.random() < 0.5:
            foot = corner + along * rng.random() + inward * 0.6
            _build_sign(randomizer, foot + UP * rng.uniform(0, 2.5), yaw_rad, 2.5)
    for _ in range(rng.integers(0, 4)):
        start = rng.uniform(low, high) * (1, 1, 0) + UP * high[2] * rng.uniform(0.7, 1)
        randomizer.add_beam(
            start, start + np.append(rng.normal(0, 6, 2), 0), Paint(draw_colour(rng))
        )


def _build_rigging(randomizer: SceneRandomizer, low: np.ndarray, high: np.ndarray) -> None:
    """Add a ceiling with girders, spotlights and columns."""
    rng = randomizer.rng
    scene = randomizer.scene
    size = high - low
    top_m = high[2] - 0.2
    if rng.random() < 0.7:
        colour = np.multiply(draw_colour(rng), rng.uniform(0.15, 0.8))
        paint = (
            randomizer.draw_surface(colour) if rng.random() < 0.6 else _draw_grid_paint(rng, colour)
        )
        scene.panel((low[0], low[1], top_m), (size[0], 0, 0), (0, size[1], 0), paint)
    paint = Paint(draw_colour(rng))
    for axis in range(2):
        for offset in np.linspace(0, size[axis], rng.integers(2, 8))[1:-1]:
            start = low + np.eye(3)[axis] * offset + UP * (top_m - rng.uniform(0.3, 1))
            randomizer.add_beam(start, start + np.eye(3)[1 - axis] * size[1 - axis], paint)
    for _ in range(rng.integers(4, 30)):
        lamp = randomizer.draw_lamp()
        if rng.random() < 0.2:
            lamp = Paint(np.multiply(prints.draw_vivid_colour(rng), 3), glows=True)
        centre = (*rng.uniform(low[:2], high[:2]), top_m - rng.uniform(0.3, 1.5))
        scene.ball(centre, rng.uniform(0.08, 0.4), lamp)
    paint = randomizer.draw_surface()
    for _ in range(rng.integers(0, 6)):
        x, y = rng.uniform(0.6, 1, 2) * high[:2] * rng.choice([-1, 1], 2)
        scene.box((x, y, top_m / 2), (*rng.uniform(0.3, 1.2, 2), top_m), paint)


def _build_park(randomizer: SceneRandomizer, high: np.ndarray) -> None:
    rng = randomizer.rng
    scene = randomizer.scene
    ground = _draw_foliage_colour(rng) if rng.random() < 0.65 else draw_colour(rng)
    scene.ground(
        Paint(ground, randomizer.draw_texture(textures.make_mottled), rng.uniform(2, 20)), 300
    )
    randomizer.add_floor_marks(-high * (2, 2, 0), high * 2, int(rng.integers(0, 10)))
    if rng.random() < 0.5:
        sky = Paint(scene.sky[0] * 1.3, randomizer.draw_texture(_make_clouds), 300, glows=True)
        scene.ground(sky, 1000, 60)
    leaves = randomizer.draw_texture(_make_leaves)
    for _ in range(rng.integers(4, 36)):
        foot = _draw_ring_position(rng, high[0] * 0.9, high[0] + 25)
        height_m = rng.uniform(3, 11)
        scene.rod(foot, foot + UP * height_m * 0.7, height_m * 0.02, Paint((60, 45, 35)))
        colour = _draw_foliage_colour(rng)
        paints = [Paint(colour * shade, leaves, height_m / 3) for shade in (0.6, 1, 1.5)]
        crown = foot + height_m * (UP * 0.65 + rng.normal(0, (0.13, 0.13, 0.16), (36, 3)))
        radii_m = height_m * 0.02 * 7 ** rng.random(36)
        for index, centre in enumerate(crown.tolist()):
            scene.ball(centre, radii_m[index], paints[index % 3])
    for _ in range(rng.integers(0, 6)):
        size = rng.uniform((5, 5, 3), (20, 20, 14))
        foot = _draw_ring_position(rng, high[0] + 16, high[0] + 40)
        paint = _draw_grid_paint(rng, draw_colour(rng))
        scene.box(foot + UP * size[2] / 2, size, paint, rng.uniform(0, math.tau))
    for _ in range(rng.integers(0, 8)):
        foot = _draw_ring_position(rng, high[0], high[0] + 10)
        _build_decoy(randomizer, foot + UP * rng.uniform(0.5, 1.5), rng.uniform(0, math.tau))
        randomizer.add_prop(foot * 1.2)


def _build_game_level(randomizer: SceneRandomizer, high: np.ndarray) -> None:
    """Add blocks and grids, usually dark and unsaturated."""
    rng = randomizer.rng
    scene = randomizer.scene
    brightness = 0.08 * 12 ** rng.random()
    scene.sky *= brightness * rng.integers(2)
    for height_m in (0, rng.uniform(9, 30))[: rng.integers(1, 3)]:
        line = np.multiply(draw_colour(rng), math.sqrt(brightness))
        grid = prints.make_grid(rng, tuple(line), (rng.uniform(0, 120) * brightness,) * 3)
        scene.ground(Paint(texture=grid, tile_m=rng.uniform(2, 16)), 300, height_m)
    for _ in range(rng.integers(5, 50)):
        paint = randomizer.draw_paint()
        paint = Paint((np.mean(paint.colour) * brightness,) * 3, paint.texture, paint.tile_m)
        size = rng.uniform(1, (8, 8, 16))
        foot = _draw_ring_position(rng, high[0] + 6, high[0] + 35)
        scene.box(foot + UP * size[2] * rng.uniform(0, 1), size, paint)


def _build_sign(
    randomizer: SceneRandomizer, foot: np.ndarray, yaw_rad: float, max_side_m: float = 1.0
) -> None:
    rng = randomizer.rng
    height_m = max_side_m * rng.uniform(0.25, 1)
    aspect = rng.uniform(0.8, 1.25)
    if rng.random() < 0.7:
        texture = prints.make_sign(rng)
    else:
        aspect = rng.uniform(1.5, 5)
        colour = prints.draw_vivid_colour(rng)
        ink = prints.draw_ink_colour(rng, colour)
        texture = prints.make_banner(rng, aspect, colour, ink, int(rng.choice([0, 0, 4])))
    along = np.array([-math.sin(yaw_rad), math.cos(yaw_rad), 0.0]) * height_m * aspect
    bottom = foot + UP * (0.04 + rng.uniform(0, 1.5) * rng.integers(2))
    paint = Paint((rng.uniform(180, 380),) * 3, texture)
    randomizer.scene.panel(bottom - along / 2, along, UP * height_m, paint)
    randomizer.scene.rod(foot * (1, 1, 0), bottom, 0.02, Paint(draw_colour(rng)))


def _build_decoy(randomizer: SceneRandomizer, centre: np.ndarray, yaw_rad: float) -> None:
    """Add a framed board, a window, a rack, a hurdle or a plain sheet in a gate's colour."""
    rng = randomizer.rng
    scene = randomizer.scene
    along = np.array([-math.sin(yaw_rad), math.cos(yaw_rad), 0.0]) * rng.uniform(0.3, 1.3)
    up = UP * rng.uniform(0.3, 1.2)
    corners = [centre - along - up, centre - along + up, centre + along + up, centre + along - up]
    bars = list(zip(corners, corners[1:] + corners[:1], strict=True))
    dull_paint = Paint(rng.uniform(10, 260) * rng.uniform(0.9, 1.1, 3))
    paint = dull_paint
    kind = rng.random()
    if kind < 0.35:
        filling = randomizer.draw_lamp() if rng.random() < 0.2 else randomizer.draw_paint()
        scene.panel(corners[0], 2 * along, 2 * up, filling)
    elif kind < 0.55:
        bars += [(centre - along + up * k, centre + along + up * k) for k in (-0.35, 0.35)]
        bars += [(centre - up, centre + up)] * int(rng.integers(2))
    elif kind < 0.8:
        paint = Paint(prints.draw_vivid_colour(rng)) if rng.random() < 0.5 else dull_paint
        bars = [bars[i] for i in rng.permutation(4)[: rng.integers(1, 3) + (paint is dull_paint)]]
    else:
        bars = []
        scene.panel(
            corners[0], 2 * along, 2 * up, randomizer.draw_surface(prints.draw_vivid_colour(rng))
        )
    radius_m = rng.uniform(0.012, 0.06)
    for start, end in bars:
        scene.rod(start, end, radius_m, paint)


def _build_net(randomizer: SceneRandomizer, foot: np.ndarray, yaw_rad: float) -> None:
    rng = randomizer.rng
    along = np.array([math.cos(yaw_rad), math.sin(yaw_rad), 0.0])
    paint = Paint((rng.uniform(0, 255),) * 3)
    radius_m = rng.uniform(0.002, 0.005)
    for offset in np.arange(0, 4, rng.uniform(0.12, 0.3)):
        randomizer.scene.rod(foot + along * offset, foot + along * offset + UP * 4, radius_m, paint)
        randomizer.scene.rod(foot + UP * offset, foot + UP * offset + along * 4, radius_m, paint)


def _draw_grid_paint(rng: np.random.Generator, colour: prints.Colour | np.ndarray) -> Paint:
    line, cell = rng.permutation(np.array([colour, draw_colour(rng)]))
    return Paint(texture=prints.make_grid(rng, tuple(line), tuple(cell)), tile_m=rng.uniform(2, 9))


def _draw_ring_position(rng: np.random.Generator, min_m: float, max_m: float) -> np.ndarray:
    angle = rng.uniform(0, math.tau)
    return np.array([math.cos(angle), math.sin(angle), 0]) * rng.uniform(min_m, max_m)


def _draw_foliage_colour(rng: np.random.Generator) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(*rng.uniform((0.14, 0.35, 60), (0.38, 0.9, 190))))


def _make_leaves(seed: int) -> textures.Texture:
    return textures.make_mottled(seed, 0.45, 0.9)


def _make_clouds(seed: int) -> textures.Texture:
    return textures.make_mottled(seed, 0.2, 1.7)
