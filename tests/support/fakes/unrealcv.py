"""A fake UnrealCV game whose cameras render the built-in hall."""

import re
import struct
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from tests.support.fakes.servers import ThreadedTcpServer

_MAGIC = 0x9E2B83C1
_MIRROR = np.diag([1.0, -1.0, 1.0])  # Unreal's y is to the right


def get_unreal_axes(pitch, yaw, roll):
    """The columns are the forward, right and up of an FRotator, as FRotationMatrix has them."""
    (sp, sy, sr), (cp, cy, cr) = (f(np.radians([pitch, yaw, roll])) for f in (np.sin, np.cos))
    forward = cp * cy, cp * sy, sp
    right = sr * sp * cy - cr * sy, sr * sp * sy + cr * cy, -sr * cp
    up = -(cr * sp * cy + sr * sy), cy * sr - cr * sp * sy, cr * cp
    return np.array([forward, right, up]).T


def _create_camera_values():
    return {"location": [0, 0, 0], "rotation": [0, 0, 0], "fov": [90], "size": [640, 480]}


class FakeUnrealCv(ThreadedTcpServer):
    """`values` is the camera that rendered last. The world's camera must have no tilt."""

    def __init__(self, world, version="1.1.2"):
        self.world = world
        self.version = version
        self.empty_images = 0
        x, y, z = world.track.start.position_m
        camera = world.camera
        self.values = {
            "location": [100 * x, -100 * y, 100 * z],
            "rotation": [0, -np.degrees(world.track.start.yaw_rad), 0],
            "fov": [np.degrees(2 * np.arctan(camera.width / 2 / camera.fx))],
            "size": [camera.width, camera.height],
        }
        self.cameras = {"PawnSensor": self.values, "SceneCamera": _create_camera_values()}
        self._player_moves = {}  # camera 0 takes these after the next image
        super().__init__()

    @property
    def position_m(self):
        return _MIRROR @ self.values["location"] / 100

    @property
    def rotation(self):
        return Rotation.from_matrix(_MIRROR @ get_unreal_axes(*self.values["rotation"]) @ _MIRROR)

    def serve(self, connection):
        def send(payload):
            connection.sendall(struct.pack("<II", _MAGIC, len(payload)) + payload)

        send(b"connected to Fake")
        reader = connection.makefile("rb")
        while prefix := reader.read(8):
            magic, size = struct.unpack("<II", prefix)
            assert magic == _MAGIC
            request_id, _, command = reader.read(size).decode().partition(":")
            send(f"{request_id}:".encode() + self._run_command(command))

    def _run_command(self, command):
        if command == "vget /unrealcv/version":
            return self.version.encode()
        if not self.version.startswith("0.") and (response := self._run_scene_command(command)):
            return response
        match = re.fullmatch(
            r"(vget|vset) /camera/(\d+)/(\w+)( bmp|(?: -?\d+(?:\.\d+)?)*)", command
        )
        if not match or match[3] not in (*self.values, "lit"):
            return b"error Can not find a handler for URI " + command.encode()
        verb, camera_id, name, arguments = match.groups()
        if int(camera_id) >= len(self.cameras):
            return b"error Invalid sensor id"
        values = list(self.cameras.values())[int(camera_id)]
        if name == "lit":
            self.values = values
            bmp = self._render_bmp()
            self.cameras["PawnSensor"].update(self._player_moves)
            return bmp
        if verb == "vget":
            precision = 0 if name == "size" else 3
            return " ".join(f"{value:.{precision}f}" for value in values[name]).encode()
        is_player_move = camera_id == "0" and name in ("location", "rotation")
        target = self._player_moves if is_player_move else values
        target[name] = [float(field) for field in arguments.split()]
        return b"ok"

    def _run_scene_command(self, command):
        if command == "vget /cameras":
            return "".join(f"{name} " for name in self.cameras).encode()
        if command == "vset /cameras/spawn":
            player, *others = self.cameras.items()  # the new camera need not get the last id
            self.cameras = dict([player, ("FusionCameraActor_0", _create_camera_values()), *others])
            return b"FusionCameraActor_0"
        if match := re.fullmatch(r"vset /object/(\w+)/(?:destroy|location (.+))", command):
            if match[2]:
                self.cameras[match[1]]["location"] = [float(field) for field in match[2].split()]
            else:
                del self.cameras[match[1]]
            return b"ok"
        return None

    def _render_bmp(self):
        self.empty_images -= 1
        if self.empty_images >= 0:
            return b""
        attitude = tuple(self.rotation.as_quat())
        image = self.world.render_image(position_m=tuple(self.position_m), world_from_body=attitude)
        pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGRA).tobytes()
        (height, width, _) = image.shape
        header = struct.pack("<2sIII", b"BM", 58 + len(pixels), 0, 54)  # an offset that is 4 short
        header += struct.pack("<IiiHHIIiiII", 40, width, -height, 1, 32, 0, 0, 0, 0, 0, 0)
        return header + bytes(4) + pixels


def remove_tilt(camera):
    return replace(camera, tilt_rad=0.0)
