"""The environment of gate tracks: an indoor hall."""

import numpy as np

from holeshot.protocol import Camera
from holeshot.protocol.camera import RACING_CAMERA
from holeshot.simulators.builtin.render import Hall
from holeshot.simulators.builtin.scene_environment import SceneEnvironment
from holeshot.simulators.tracks import Track


class HallEnvironment(SceneEnvironment):
    def __init__(self, track: Track, camera: Camera | None, seed: int, light: float) -> None:
        keep_clear = [track.start.position_m, track.end_m or track.start.position_m]
        scene = Hall(track.unique_gates, seed, track.poles, keep_clear).scene
        super().__init__(scene, camera or RACING_CAMERA, light, np.random.default_rng([seed, 6]))
