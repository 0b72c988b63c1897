"""One interface in holeshot's axes for the forks of AirSim, which are detected by probing."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from holeshot.connectors.airsim.rpc import RpcClient, RpcError
from holeshot.protocol import InputError, Odometry
from holeshot.protocol.headers import require_image_size
from holeshot.protocol.rotations import convert_ned_quaternion, convert_ned_vector, is_attitude
from holeshot.protocol.units import Quaternion, Vector

PoseTuple = tuple[Vector, Quaternion]
Move = tuple[Any, ...]  # an RPC method and its arguments
_MAX_CLIENT_VERSION = 4  # Cosys-AirSim 3.3
_VECTOR = ("x_val", "y_val", "z_val")
_POSE = ("position", "orientation")
_KINEMATICS = (*_POSE, "linear_velocity", "angular_velocity")
_STATE = ("collision", "kinematics_estimated", "gps_location", "timestamp", "landed_state")
_REQUEST = ("camera_name", "image_type", "pixels_as_float", "compress")
_SCENE_TYPE = 0
_DEPTH_TYPE = 1  # DepthPlanar: metres along the camera's axis
_YAW_MODE = ("is_rate", "yaw_or_rate")  # in degrees
_FREE_YAW_DRIVETRAIN = 0  # MaxDegreeOfFreedom
_RESPONSE = (
    *("image_data_uint8", "image_data_float", "camera_position", "camera_name"),
    *("camera_orientation", "time_stamp", "message", "pixels_as_float", "compress"),
    *("width", "height"),
)
_TO_RGB = {
    (3, True): cv2.COLOR_BGR2RGB,
    (4, True): cv2.COLOR_BGRA2RGB,
    (4, False): cv2.COLOR_RGBA2RGB,
}


@dataclass(frozen=True, slots=True)
class ImageResponse:
    image: np.ndarray | None  # None if the response was empty
    camera: PoseTuple | None  # None if the pose was NaN
    time_s: float
    depth_m: np.ndarray | None = None


class AirSimApi:
    """Holds no connection, so that each thread can pass its own."""

    def __init__(self, rpc: RpcClient, vehicle: str | None, camera: str | None) -> None:
        version = rpc.call("getServerVersion")
        required_version = rpc.call("getMinRequiredClientVersion")
        if (
            type(version) is not int
            or type(required_version) is not int
            or required_version > _MAX_CLIENT_VERSION
        ):
            raise InputError(
                f"AirSim at {rpc.address} needs a client of version {required_version}; holeshot "
                f"supports up to {_MAX_CLIENT_VERSION} (Cosys-AirSim 3.3)"
            )
        self.is_cosys = version >= 3
        self._uses_arrays = type(rpc.call("simGetVehiclePose", vehicle or "")) is list
        self._external_arguments = (
            (False,) if _accepts_call(rpc, "simGetImages", [], vehicle or "", False) else ()
        )
        racing_vehicle = vehicle or "drone_1"
        self.is_racing = not self._external_arguments and _accepts_call(
            rpc, "simGetLastGatePassed", racing_vehicle
        )
        self.vehicle = racing_vehicle if self.is_racing else vehicle or ""
        self.camera = camera or ("fpv_cam" if self.is_racing else "0")
        self.is_bgr = not self.is_cosys

    @property
    def name(self) -> str:
        if self.is_cosys or self.is_racing:
            return "Cosys-AirSim" if self.is_cosys else "AirSim Drone Racing Lab"
        return "Colosseum" if self._uses_arrays else "AirSim"

    def request_state(self, rpc: RpcClient) -> int:
        return rpc.send_request("getMultirotorState", self.vehicle)

    def parse_state(self, response: Any) -> tuple[Odometry | None, float, bool]:
        """Return the odometry (None if NaN), the simulator's time, and whether it has landed."""
        _, kinematics, _, stamp_ns, flying = _get_fields(response, _STATE)
        position, orientation, velocity, rates = _get_fields(kinematics, _KINEMATICS)
        pose = _parse_pose(position, orientation)
        velocity = _parse_vector(velocity)
        rates = _parse_vector(rates)
        state = None
        if pose and math.isfinite(sum(velocity) + sum(rates)):
            state = Odometry(pose[0], velocity, pose[1], rates)
        return state, stamp_ns / 1e9, not flying

    def request_image(self, rpc: RpcClient, png: bool = False, depth: bool = False) -> int:
        """Both images of one request are rendered in the same frame."""
        requests = [self._encode_struct(_REQUEST, (self.camera, _SCENE_TYPE, False, png))]
        if depth:
            requests.append(self._encode_struct(_REQUEST, (self.camera, _DEPTH_TYPE, True, False)))
        if self.is_cosys:
            requests = [request | {"annotation_name": ""} for request in requests]
        return rpc.send_request("simGetImages", requests, self.vehicle, *self._external_arguments)

    def encode_rates_move(self, rates_frd: Vector, throttle: float, duration_s: float) -> Move:
        return "moveByAngleRatesThrottle", *rates_frd, throttle, duration_s, self.vehicle

    def encode_attitude_move(self, euler_rad: Vector, throttle: float, duration_s: float) -> Move:
        roll, pitch, yaw = (math.remainder(angle, math.tau) for angle in euler_rad)
        return "moveByRollPitchYawThrottle", roll, -pitch, -yaw, throttle, duration_s, self.vehicle

    def encode_velocity_move(
        self, world_velocity_mps: Vector, yaw_rate_radps: float, duration_s: float
    ) -> Move:
        yaw_mode = self._encode_struct(_YAW_MODE, (True, -math.degrees(yaw_rate_radps)))
        velocity = convert_ned_vector(*world_velocity_mps)
        return "moveByVelocity", *velocity, duration_s, _FREE_YAW_DRIVETRAIN, yaw_mode, self.vehicle

    def _encode_struct(self, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
        return values if self._uses_arrays else dict(zip(names, values, strict=True))

    def parse_image(self, response: Any) -> ImageResponse:
        if not response:
            return ImageResponse(None, None, 0.0)
        data, _, position, _, orientation, stamp_ns, _, _, png, width, height = _get_fields(
            response[0], _RESPONSE
        )
        image = None
        if type(data) is bytes and len(data) > 1 and width > 0 and height > 0:
            pixels = np.frombuffer(data, np.uint8)
            if png:
                image = _decode_png(data, width, height)
            elif len(data) in (3 * width * height, 4 * width * height):
                image = pixels.reshape(height, width, -1)
                if (code := _TO_RGB.get((image.shape[2], self.is_bgr))) is not None:
                    image = cv2.cvtColor(image, code)
        depth_m = _parse_depth(response[1]) if len(response) > 1 else None
        if len(response) > 1 and depth_m is None:
            image = None
        return ImageResponse(image, _parse_pose(position, orientation), stamp_ns / 1e9, depth_m)

    def read_fov_deg(self, rpc: RpcClient) -> float:
        """Return the image's horizontal field of view.

        It is read from the projection matrix: the `fov` field is the viewport's, and ignores
        `FOV_Degrees` in settings.json.
        """
        response = rpc.call(
            "simGetCameraInfo", self.camera, self.vehicle, *self._external_arguments
        )
        projection = _get_fields(response, ("pose", "fov", "proj_mat"))[2]
        matrix = np.array(_get_fields(projection, ("matrix",))[0], float)
        is_perspective = matrix.shape == (4, 4) and abs(matrix[3, 0]) > 0.5
        if not (is_perspective and 0 < matrix[0, 1] < math.inf):
            raise InputError(
                f"camera {self.camera} of AirSim at {rpc.address} has no perspective projection; "
                "check its ProjectionMode in settings.json"
            )
        return math.degrees(2 * math.atan(1 / matrix[0, 1]))

    def read_object_pose(self, rpc: RpcClient, name: str, noisy: bool = False) -> PoseTuple | None:
        """Return the pose relative to the player start, or None if it is always NaN."""
        extra_arguments = (True,) if self.is_cosys else (noisy,) if self.is_racing else ()
        for _ in range(10):  # a pose is intermittently NaN
            if pose := _parse_pose(
                *_get_fields(rpc.call("simGetObjectPose", name, *extra_arguments), _POSE)
            ):
                return pose
        return None

    def read_object_scale(self, rpc: RpcClient, name: str) -> float:
        """Return the smaller of an upright gate's horizontal and vertical scales."""
        x, _, z = _parse_vector(rpc.call("simGetObjectScale", name))
        return min(abs(x), abs(z))


def _accepts_call(rpc: RpcClient, method: str, *arguments: Any) -> bool:
    try:
        rpc.call(method, *arguments)
    except RpcError:
        return False
    return True


def _get_fields(struct: Any, names: tuple[str, ...]) -> list[Any]:
    """Return fields of a struct, which is a map, or a list in Colosseum 2.3."""
    try:
        return [struct[index if type(struct) is list else name] for index, name in enumerate(names)]
    except KeyError, IndexError, TypeError:
        raise InputError(
            f"this AirSim sent a struct without {', '.join(names)}; its API is not supported"
        ) from None


def _parse_vector(struct: Any) -> Vector:
    return convert_ned_vector(*_get_fields(struct, _VECTOR))


def _parse_pose(position: Any, orientation: Any) -> PoseTuple | None:
    position_m = _parse_vector(position)
    attitude = convert_ned_quaternion(*_get_fields(orientation, ("w_val", *_VECTOR)))
    return (
        (position_m, attitude) if math.isfinite(sum(position_m)) and is_attitude(attitude) else None
    )


def _parse_depth(response: Any) -> np.ndarray | None:
    _, values, *_, width, height = _get_fields(response, _RESPONSE)
    if min(width, height) <= 0 or len(values) != width * height:
        return None
    return np.array(values, np.float32).reshape(height, width)


def _decode_png(data: bytes, width: int, height: int) -> np.ndarray | None:
    """Return RGB pixels, or None unless `data` is a PNG of this size within the limits."""
    try:
        require_image_size(width, height)
    except InputError:
        return None
    # The PNG standard fixes IHDR, which holds the size, as the first chunk.
    if not data.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)):
        return None
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
