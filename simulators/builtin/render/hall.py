"""An indoor hall around a track."""

import math
from collections.abc import Sequence

import numpy as np

from holeshot.protocol import Gate
from holeshot.protocol.course import Pole
from holeshot.protocol.units import Vector
from holeshot.simulators.builtin.render.scene import GATE_PAINT, Paint, Scene
from holeshot.simulators.builtin.render.scene_randomizer import SceneRandomizer, get_walls

CLEARANCE_M = 4.0  # from the gates' bounding box to the nearest clutter
_CLUTTER_BAND_M = 3.0
_TEXTURE_SEEDS = range(12)
_LEG_PAINT = Paint((70, 70, 75))
_POLE_PAINT = Paint((200, 200, 210))


class Hall:
    """A hall that is determined by its arguments. The floor is at z = 0."""

    def __init__(
        self,
        gates: Sequence[Gate],
        seed: int,
        poles: Sequence[Pole] = (),
        keep_clear: Sequence[Vector] = (),
        texture_seeds: range = _TEXTURE_SEEDS,
    ) -> None:
        """Build the hall into `self.scene`.

        Args:
            gates: Each physical gate, once.
            seed: Selects the walls, lights and props.
            poles: Upright obstacles.
            keep_clear: Other positions that clutter must avoid, such as the start.
            texture_seeds: The range that texture seeds are drawn from.
        """
        rng = np.random.default_rng([seed, 0x4A11])
        self.scene = Scene(sun=(*rng.uniform(-0.6, 0.6, 2), 0.8), ambient=rng.uniform(0.5, 0.7))
        positions = np.array([*(gate.position_m for gate in gates), *keep_clear], float)
        reach_m = CLEARANCE_M + max((max(gate.half_size_m) for gate in gates), default=0)
        margin = np.array([1, 1, 0]) * (reach_m + 1.2 + _CLUTTER_BAND_M)
        self.low_m = (positions.min(axis=0) - margin) * (1, 1, 0)
        self.high_m = positions.max(axis=0) + margin + (0, 0, reach_m + rng.uniform(0, 2))
        self._add_room(SceneRandomizer(self.scene, rng, texture_seeds))
        for pole in poles:
            self.scene.rod((*pole.top_m[:2], 0), pole.top_m, pole.radius_m, _POLE_PAINT)
        self._starts = []
        for gate in gates:
            self._starts.append(len(self.scene))
            _add_gate(self.scene, gate)

    def move_gate(self, index: int, gate: Gate) -> None:
        """Replace gate `index`. Fast enough to call on every frame."""
        moved = Scene()
        _add_gate(moved, gate)
        self.scene.replace(self._starts[index], moved)

    def _add_room(self, randomizer: SceneRandomizer) -> None:
        rng = randomizer.rng
        low = self.low_m
        high = self.high_m
        size = high - low
        floor = randomizer.draw_surface(rng.uniform(70, 145) + rng.uniform(-18, 18, 3))
        self.scene.panel(low, (size[0], 0, 0), (0, size[1], 0), floor)
        randomizer.add_floor_marks(low, high, 8)
        randomizer.add_ceiling(low, high)
        for corner, along in get_walls(low, high):
            paint = randomizer.draw_surface(rng.uniform(80, 180) + rng.uniform(-12, 12, 3))
            randomizer.add_wall(corner, along, size[2], paint)
            inward = np.array([-along[1], along[0], 0]) / np.linalg.norm(along)
            for _ in range(10):
                randomizer.add_prop(corner + along * rng.random() + inward * rng.uniform(1, 3))


def _add_gate(scene: Scene, gate: Gate) -> None:
    """Add a gate on thin legs that stay clear of the path through its opening."""
    scene.gate(gate, GATE_PAINT)
    if gate.shape == "waypoint":
        return
    if gate.is_upright_square:
        tops_m = gate.get_outline_m(gate.frame_m / 2)[2:] - (0, 0, gate.frame_m / 2)
    else:
        outline_m = gate.get_outline_m(gate.frame_m / 2, round_point_count=4)
        is_level = abs(gate.geometry.forward[2]) > 0.7
        left_m = outline_m @ (-math.sin(gate.yaw_rad), math.cos(gate.yaw_rad), 0)
        tops_m = outline_m if is_level else outline_m[[left_m.argmin(), left_m.argmax()]]
    for x, y, z in tops_m:
        scene.rod((x, y, 0), (x, y, z), 0.015, _LEG_PAINT)
