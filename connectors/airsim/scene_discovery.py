"""Queries of an AirSim scene before the flight: the camera, its channel order and the gates."""

import math
import re
import time
from dataclasses import dataclass

import cv2
import numpy as np

from holeshot.connectors.airsim.api_adapter import AirSimApi, ImageResponse
from holeshot.connectors.airsim.rpc import RpcClient, RpcError
from holeshot.connectors.common.gate_transforms import get_heading_rad, translate_gates
from holeshot.protocol import Camera, Gate, InputError, Odometry
from holeshot.protocol.rotations import invert_quaternion, multiply_quaternions, quaternion_to_euler
from holeshot.protocol.units import Vector

OPENING_M = 1.6  # of a racing gate at scale 1
_FRAME_TO_OPENING_RATIO = 1 / 6
_MAX_ATTEMPTS = 20
_MAX_MISALIGNMENT_RAD = math.radians(5)


@dataclass(frozen=True, slots=True)
class GateNamePattern:
    pattern: str = "Gate.*"
    size_m: float | None = None  # None takes the racing gate's, times the object's scale
    normal: Vector = (0.0, -1.0, 0.0)  # the object's own +y, in our axes


def read_state(rpc: RpcClient, api: AirSimApi) -> tuple[Odometry, float, bool]:
    for _ in range(_MAX_ATTEMPTS):
        try:
            state, time_s, landed = api.parse_state(rpc.wait_for_result(api.request_state(rpc)))
        except RpcError as error:
            raise InputError(
                f'{error}; set "SimMode": "Multirotor" in settings.json, and check --vehicle-name'
            ) from None
        if state:
            return state, time_s, landed
    raise InputError(f"AirSim at {rpc.address} gives only NaN for the vehicle's pose")


def _read_image(
    rpc: RpcClient, api: AirSimApi, png: bool = False, depth: bool = False
) -> ImageResponse:
    for _ in range(_MAX_ATTEMPTS):
        image_response = api.parse_image(rpc.wait_for_result(api.request_image(rpc, png, depth)))
        if image_response.image is not None and image_response.camera:
            return image_response
    raise InputError(
        f"camera {api.camera} of AirSim at {rpc.address} gives only empty images; check "
        "--camera-name, and that the simulator is drawing"
    )


def find_camera(rpc: RpcClient, api: AirSimApi) -> Camera:
    """Return the camera model, and set `api.is_bgr` by comparing a raw image with a PNG."""
    image_response = _read_image(rpc, api)
    body = read_state(rpc, api)[0]
    png = _read_image(rpc, api, png=True).image
    assert image_response.image is not None and image_response.camera and png is not None
    raw, reference = (
        cv2.resize(i, (16, 9), interpolation=cv2.INTER_AREA) for i in (image_response.image, png)
    )
    direct_error, swapped_error = (
        np.abs(reference - candidate.astype(int)).mean() for candidate in (raw, raw[..., ::-1])
    )
    if swapped_error + 1 < direct_error / 2:
        api.is_bgr = not api.is_bgr
    roll, pitch, yaw = quaternion_to_euler(
        multiply_quaternions(invert_quaternion(body.world_from_body), image_response.camera[1])
    )
    if max(abs(roll), abs(yaw)) > _MAX_MISALIGNMENT_RAD:
        raise InputError(
            f"camera {api.camera} does not look ahead: it is rolled {math.degrees(roll):.0f} "
            f"and turned {math.degrees(yaw):.0f} degrees; choose another with --camera-name"
        )
    height, width, _ = image_response.image.shape
    return Camera.from_fov(width, height, api.read_fov_deg(rpc), tilt_rad=-pitch)


def validate_depth(rpc: RpcClient, api: AirSimApi, camera: Camera) -> None:
    """Each image type has its own capture settings, and depth must align with the image."""
    depth_m = _read_image(rpc, api, depth=True).depth_m
    assert depth_m is not None
    if depth_m.shape != (camera.height, camera.width):
        raise InputError(
            f"camera {api.camera} gives {camera.width}x{camera.height} images but "
            f"{depth_m.shape[1]}x{depth_m.shape[0]} depth; in settings.json, give ImageType 1 the "
            "Width, Height and FOV_Degrees of ImageType 0"
        )


def measure_fps(rpc: RpcClient, api: AirSimApi, depth: bool) -> float:
    start_s = time.perf_counter()
    for _ in range(5):
        _read_image(rpc, api, depth=depth)
    return 5 / (time.perf_counter() - start_s)


def find_gates(
    rpc: RpcClient, api: AirSimApi, gate_pattern: GateNamePattern, noisy: bool
) -> tuple[Gate, ...]:
    """Return the gates, sorted by the first number in their names, in the vehicle's frame."""
    gates = []
    for name in sorted(rpc.call("simListSceneObjects", gate_pattern.pattern), key=_get_sort_key):
        if (pose := api.read_object_pose(rpc, name, noisy)) is None:
            raise InputError(f"AirSim gives only NaN for the pose of {name}; check --gates")
        size_m = gate_pattern.size_m or OPENING_M * api.read_object_scale(rpc, name)
        yaw_rad = get_heading_rad(pose[1], gate_pattern.normal)
        gates.append(Gate(pose[0], yaw_rad, size_m, size_m * _FRAME_TO_OPENING_RATIO))
    return translate_gates(gates, _read_spawn_offset_m(rpc, api)) if gates else ()


def _read_spawn_offset_m(rpc: RpcClient, api: AirSimApi) -> Vector:
    if api.is_racing:  # where all poses share one origin
        return 0.0, 0.0, 0.0
    try:
        name = api.vehicle or next(iter(rpc.call("listVehicles")), "")
    except RpcError:  # before AirSim 1.6
        name = "SimpleFlight"
    pose = api.read_object_pose(rpc, name)
    if pose is None:
        return 0.0, 0.0, 0.0
    x, y, z = np.subtract(read_state(rpc, api)[0].position_m, pose[0]).tolist()
    return x, y, z


def _get_sort_key(name: str) -> tuple[int, str]:
    digits = re.search(r"[0-9]+", name)
    return int(digits[0]) if digits else -1, name
