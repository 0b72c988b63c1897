"""The base class of the environments that the ray caster draws."""

import functools

import numpy as np

from holeshot.protocol import Camera, Odometry
from holeshot.protocol.rotations import quaternion_to_matrix
from holeshot.simulators.base import MAX_DEPTH_M, DepthEnvironment, Environment
from holeshot.simulators.builtin.render import Renderer, Scene, expose


class SceneEnvironment(Environment, DepthEnvironment):
    """`scene` seen through `camera`, dimmed by `light`, with sensor noise from `noise_rng`."""

    def __init__(
        self, scene: Scene, camera: Camera, light: float, noise_rng: np.random.Generator
    ) -> None:
        self.camera = camera
        self._scene = scene
        self._renderer = Renderer(camera)
        self._light = light
        self._noise_rng = noise_rng

    def draw(self, state: Odometry, noise_rng: np.random.Generator | None = None) -> np.ndarray:
        """Return the image from `state`. Threads that each pass a `noise_rng` may share this."""
        image = self._renderer.render(
            self._scene,
            state.position_m,
            quaternion_to_matrix(state.world_from_body),
            state.velocity_mps,
            state.rates_radps,
        )
        return expose(image, self._light, noise_rng or self._noise_rng)

    def draw_depth(self) -> np.ndarray:
        distance_m = 1 / np.maximum(self._renderer.nearness, np.float32(1e-9))
        return np.minimum(distance_m * self._axial_fractions, np.float32(MAX_DEPTH_M))

    @functools.cached_property
    def _axial_fractions(self) -> np.ndarray:
        """Each ray's component along the camera's axis; 0 if it points backwards or is missing."""
        rays = self._renderer.compute_nearness_rays()
        return np.fmax(rays[..., 2], 0).astype(np.float32)
