"""An UnrealCV scene as the environment: holeshot's flight model moves its camera.

Unreal's axes are x forward, y right and z up, in centimetres.
"""

import contextlib
import math
import struct
from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from holeshot.connectors.unrealcv.connection import UnrealCvConnection
from holeshot.protocol import Camera, InputError, LinkError, Odometry, Pose
from holeshot.protocol.rotations import (
    euler_to_quaternion,
    multiply_quaternions,
    quaternion_to_euler,
)
from holeshot.protocol.units import Vector

_BMP_HEADER_BYTES = 54
_MAX_EMPTY_IMAGES = 100  # in a row
_MARKER_CM = (1234.0, -5678.0, 91011.0)  # identifies the spawned camera among the others
_NO_IMAGE = np.empty((0, 0, 3), np.uint8)


@dataclass(frozen=True, slots=True)
class CameraMount:
    camera_id: int = 0
    size: tuple[int, int] | None = None  # None keeps the game's, as does fov_deg
    fov_deg: float | None = None
    tilt_rad: float = 0.0
    origin_cm: Vector = (0.0, 0.0, 0.0)  # where the track's origin is in the scene


class UnrealCvEnvironment:
    """An `Environment` that renders in the game."""

    def __init__(
        self, connection: UnrealCvConnection, mount: CameraMount, skipped: Counter[str]
    ) -> None:
        self._connection = connection
        self._mount = mount
        self.skipped = skipped
        self._path = path = f"/camera/{mount.camera_id}"
        self._spawned_name: str | None = None
        self._tilt = euler_to_quaternion(0.0, -mount.tilt_rad, 0.0)
        self._empty_image_count = 0
        x, y, z = (
            np.subtract(connection.read_numbers(f"vget {path}/location", 3), mount.origin_cm) / 100
        )
        yaw_deg = connection.read_numbers(f"vget {path}/rotation", 3)[1]
        self.start = Pose((float(x), float(-y), float(z)), -math.radians(yaw_deg))
        try:
            if mount.camera_id == 0:
                self._spawn_camera()
            self.camera = self._configure_camera()
        except BaseException:
            self.close()
            raise

    def _spawn_camera(self) -> None:
        """Continue with a new camera that has the size and field of view of camera 0.

        Camera 0 moves the player, and follows it one game tick later at eye height.
        """
        connection = self._connection
        if connection.send_commands("vget /cameras")[0][:5] == b"error":
            version = self._run_command("vget /unrealcv/version")
            raise InputError(
                f"UnrealCV at {connection.address} is version {version}, which cannot spawn a "
                "camera; build the game with UnrealCV 1.0.1 or later"
            )
        size = self._run_command("vget /camera/0/size")
        [fov_deg] = connection.read_numbers("vget /camera/0/fov", 1)
        self._spawned_name = self._run_command("vset /cameras/spawn")
        # The response is an object name, and the order of camera ids is unspecified.
        marker = " ".join(f"{value:.0f}" for value in _MARKER_CM)
        self._run_command(f"vset /object/{self._spawned_name}/location {marker}")
        for camera_id in reversed(range(1, len(self._run_command("vget /cameras").split()))):
            location_cm = connection.read_numbers(f"vget /camera/{camera_id}/location", 3)
            if math.dist(location_cm, _MARKER_CM) < 1:
                self._path = f"/camera/{camera_id}"
                self._run_command(f"vset {self._path}/size {size}")
                self._run_command(f"vset {self._path}/fov {fov_deg:.3f}")
                return
        raise InputError(
            f"UnrealCV at {connection.address} does not list the spawned camera; put a "
            "FusionCameraActor in the scene, and give its --camera-id"
        )

    def _configure_camera(self) -> Camera:
        connection = self._connection
        mount = self._mount
        path = self._path
        if mount.size:
            self._run_command(f"vset {path}/size {mount.size[0]} {mount.size[1]}")
        if mount.fov_deg:
            self._run_command(f"vset {path}/fov {mount.fov_deg:.3f}")
        image = _NO_IMAGE
        while not image.size:
            image = self._decode_bmp(connection.send_commands(f"vget {path}/lit bmp")[0])
        fov_deg = connection.read_numbers(f"vget {path}/fov", 1)[0]
        return Camera.from_fov(*image.shape[1::-1], fov_deg, tilt_rad=mount.tilt_rad)

    def close(self) -> None:
        """Remove the spawned camera from the scene."""
        if self._spawned_name:
            with contextlib.suppress(LinkError):
                self._connection.send_commands(f"vset /object/{self._spawned_name}/destroy")

    def _run_command(self, command: str) -> str:
        [response] = self._connection.send_commands(command)
        self._raise_on_error(command, response)
        return bytes(response).decode(errors="replace")

    def _raise_on_error(self, command: str, response: memoryview) -> None:
        if response[:5] == b"error":
            message = bytes(response[:200]).decode(errors="replace")
            raise InputError(
                f"UnrealCV at {self._connection.address} refuses `{command}`: {message}"
            )

    def draw(self, true_state: Odometry) -> np.ndarray:
        """Return the image, which has size 0 if the game's response was empty."""
        (x, y, z) = true_state.position_m
        (x0, y0, z0) = self._mount.origin_cm
        roll, pitch, yaw = map(
            math.degrees,
            quaternion_to_euler(multiply_quaternions(true_state.world_from_body, self._tilt)),
        )
        commands = (  # it refuses a number with an exponent
            f"vset {self._path}/location {x0 + 100 * x:.3f} {y0 - 100 * y:.3f} {z0 + 100 * z:.3f}",
            f"vset {self._path}/rotation {-pitch:.4f} {-yaw:.4f} {roll:.4f}",
            f"vget {self._path}/lit bmp",
        )
        location_response, rotation_response, bmp = self._connection.send_commands(*commands)
        self._raise_on_error(commands[0], location_response)
        self._raise_on_error(commands[1], rotation_response)
        return self._decode_bmp(bmp)

    def _decode_bmp(self, bmp: memoryview) -> np.ndarray:
        """The pixels are the last bytes, top row first: some builds misstate their offset."""
        if len(bmp) > _BMP_HEADER_BYTES and bmp[:2] == b"BM":
            width, height = map(abs, struct.unpack_from("<ii", bmp, 18))
            if 0 < (size := 4 * width * height) <= len(bmp) - _BMP_HEADER_BYTES:
                self._empty_image_count = 0
                pixels = np.frombuffer(bmp[-size:], np.uint8).reshape(height, width, 4)
                return cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB)
        self.skipped["empty images"] += 1
        self._empty_image_count += 1
        if self._empty_image_count >= _MAX_EMPTY_IMAGES:
            self._raise_on_error(f"vget {self._path}/lit bmp", bmp)
            raise InputError(f"UnrealCV at {self._connection.address} gives only empty images")
        return _NO_IMAGE
