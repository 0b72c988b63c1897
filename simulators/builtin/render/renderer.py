"""Rendering of a Scene through any lens, and the sensor model."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from holeshot.protocol import Camera
from holeshot.simulators.builtin.render import raycast
from holeshot.simulators.builtin.render.faces import SAMPLES, prepare_faces
from holeshot.simulators.builtin.render.motion import compute_camera_motion
from holeshot.simulators.builtin.render.raycast import BLOCK, TILE
from holeshot.simulators.builtin.render.scene import Scene

EXPOSURE_S = 0.004
_SAMPLE_OFFSETS_PX = np.array([[-3, -1], [1, -3], [-1, 3], [3, 1]]) / 8  # a rotated grid
_NOISE_SAMPLE_COUNT = 1 << 17


class Renderer:
    """Renders for one camera. Construction takes tens of milliseconds."""

    def __init__(self, camera: Camera, exposure_s: float = EXPOSURE_S) -> None:
        self.camera = camera
        self.exposure_s = exposure_s
        self._body_from_camera = camera.body_from_camera
        rows, columns = -(-camera.height // TILE), -(-camera.width // TILE)
        pixels = np.mgrid[: rows * TILE, : columns * TILE][::-1].transpose(1, 2, 0)
        rays = np.stack(
            [camera.back_project(pixels + offset).astype("f4") for offset in _SAMPLE_OFFSETS_PX]
        )
        tiled = rays.reshape(SAMPLES, rows, TILE, columns, TILE, 3).transpose(1, 3, 0, 5, 2, 4)
        self._rays = tiled.reshape(rows, columns, SAMPLES, 3, TILE * TILE).copy()
        self._tiles = _compute_bounding_cones(rays, TILE)
        self._blocks = _compute_bounding_cones(rays, TILE * BLOCK)
        self._nearness = np.zeros((rows * TILE, columns * TILE), np.float32)

    def render(
        self,
        scene: Scene,
        position_m: ArrayLike,
        world_from_body: np.ndarray,
        velocity_mps: ArrayLike = (0.0, 0.0, 0.0),
        rates_radps: ArrayLike = (0.0, 0.0, 0.0),
    ) -> np.ndarray:
        """Render a noise-free image. The pose is at the middle of the exposure and readout.

        Args:
            scene: What to draw.
            position_m: The camera's position.
            world_from_body: A 3x3 rotation matrix.
            velocity_mps: In world axes, for motion blur.
            rates_radps: In body axes, for motion blur.

        Returns:
            A new RGB uint8 array (height, width, 3).
        """
        camera = self.camera
        world_from_camera = world_from_body @ self._body_from_camera
        poses, row_motion = compute_camera_motion(
            np.asarray(position_m, float),
            world_from_camera,
            np.asarray(velocity_mps, float),
            np.dot(rates_radps, self._body_from_camera),
            self.exposure_s,
            camera.readout_s,
            camera.height,
        )
        faces, texels = scene.get_arrays()
        forms, bounds, shading = prepare_faces(faces, scene.light, *poses)
        sky = np.concatenate([scene.sky, world_from_camera[2:]], dtype=np.float32)
        # New arrays for each call, so that threads can share a renderer.
        image = np.empty((*self._nearness.shape, 3), np.uint8)
        nearness = np.empty_like(self._nearness)
        lens = self._rays, self._tiles, self._blocks
        middle_row = (camera.height - 1) / 2
        raycast.draw_faces(
            forms, bounds, shading, texels, sky, *lens, row_motion, middle_row, image, nearness
        )
        self._nearness = nearness
        return np.ascontiguousarray(image[: camera.height, : camera.width])

    @property
    def nearness(self) -> np.ndarray:
        """The inverse distance in 1/m at each pixel of the last image; 0 for the sky."""
        return self._nearness[: self.camera.height, : self.camera.width]

    def compute_nearness_rays(self) -> np.ndarray:
        """Return the unit rays (height, width, 3) of `nearness`, in camera axes."""
        pixels = np.mgrid[: self.camera.height, : self.camera.width][::-1].transpose(1, 2, 0)
        return self.camera.back_project(pixels + _SAMPLE_OFFSETS_PX[1])


def expose(image: np.ndarray, light: float, rng: np.random.Generator) -> np.ndarray:
    """Apply the light level and sensor noise.

    Args:
        image: A noise-free uint8 image.
        light: The factor for each value v. There is no automatic gain.
        rng: Selects the noise, whose variance is 4 + v / 4 after dimming.

    Returns:
        A new image of the same shape.
    """
    rows = np.ascontiguousarray(image).reshape(len(image), -1)
    starts = rng.integers(0, _NOISE_SAMPLE_COUNT - rows.shape[1], len(rows))
    return raycast.expose(rows, float(light), _get_noise(), starts).reshape(image.shape)


@functools.cache
def _get_noise() -> np.ndarray:
    """Cached, because generating a frame's noise takes as long as rendering it."""
    return np.random.default_rng(0).standard_normal(_NOISE_SAMPLE_COUNT, np.float32)


def _compute_bounding_cones(rays: np.ndarray, side: int) -> np.ndarray:
    """Return an axis and a radius that bound the rays of each square of `side` pixels."""
    _, height, width, _ = rays.shape
    padding = ((0, 0), (0, -height % side), (0, -width % side), (0, 0))
    padded = np.pad(rays, padding, mode="edge")
    squares = padded.reshape(SAMPLES, padded.shape[1] // side, side, -1, side, 3)
    squares = squares.transpose(1, 3, 5, 0, 2, 4).reshape(*squares.shape[1:4:2], 3, -1)
    axis = np.nansum(squares, axis=-1)
    axis /= np.linalg.norm(axis, axis=-1, keepdims=True) + 1e-9
    spread = np.nansum((squares - axis[..., None]) ** 2, axis=2).max(axis=-1)
    return np.dstack([axis, np.sqrt(spread)]).astype(np.float32)
