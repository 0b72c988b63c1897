"""Builds Foxglove messages, so that its image, 3D and log panels need no configuration."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from foxglove_schemas_protobuf.CameraCalibration_pb2 import CameraCalibration
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.FrameTransforms_pb2 import FrameTransforms
from foxglove_schemas_protobuf.ImageAnnotations_pb2 import ImageAnnotations
from foxglove_schemas_protobuf.Log_pb2 import Log
from foxglove_schemas_protobuf.PoseInFrame_pb2 import PoseInFrame
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from foxglove_schemas_protobuf.SceneUpdate_pb2 import SceneUpdate
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from holeshot.bridge.recording.records import (
    DEPTH,
    EXTRA_ARRAYS,
    EXTRA_IMAGES,
    JPEG,
    RAW,
    PlanRecord,
)
from holeshot.policies import SeenGate
from holeshot.protocol import Camera, Odometry
from holeshot.protocol.headers import CHANNELS, FrameHeader
from holeshot.protocol.units import Vector

TYPES: dict[str, Any] = {
    RAW: RawImage,
    JPEG: CompressedImage,
    "/camera/calibration": CameraCalibration,
    "/camera/gates": ImageAnnotations,
    "/tf": FrameTransforms,
    "/pose": PoseInFrame,
    "/map": SceneUpdate,
    "/log": Log,
    DEPTH: RawImage,
    EXTRA_IMAGES: RawImage,
    EXTRA_ARRAYS: RawImage,
}
_ENCODINGS = {"rgb": "rgb8", "bgr": "bgr8", "rgba": "rgba8", "bgra": "bgra8", "grey": "mono8"}
_GREEN = {"r": 0.24, "g": 0.94, "b": 0.55, "a": 1}
_ORANGE = {"r": 1, "g": 0.5, "b": 0.1, "a": 1}
_BLUE = {"r": 0.3, "g": 0.7, "b": 1, "a": 1}


def build_schema(kind: Any) -> bytes:
    """Serialize the type's file descriptor after its dependencies, as MCAP requires."""
    files = FileDescriptorSet()

    def add_file(file: Any) -> None:
        if all(file.name != added.name for added in files.file):
            for dependency in file.dependencies:
                add_file(dependency)
            file.CopyToProto(files.file.add())

    add_file(kind.DESCRIPTOR.file)
    return files.SerializeToString()


def build_image_prefix(time_ns: int, header: FrameHeader, size: int, is_jpeg: bool) -> bytes:
    """Serialize an image message up to its data, so `size` bytes can follow uncopied."""
    message: RawImage | CompressedImage
    if is_jpeg:
        message = CompressedImage(format="jpeg", **build_header_fields(time_ns, "camera"))
    else:
        message = RawImage(
            width=header.width,
            height=header.height,
            encoding=_ENCODINGS[header.encoding],
            step=header.width * CHANNELS[header.encoding],
            **build_header_fields(time_ns, "camera"),
        )
    return serialize_prefix(message, size)


def serialize_prefix(message: RawImage | CompressedImage, size: int) -> bytes:
    """Serialize `message`, followed by the tag and length of a `data` field of `size` bytes."""
    field = bytearray([message.DATA_FIELD_NUMBER << 3 | 2])
    while size > 127:
        field.append(size & 127 | 128)
        size >>= 7
    return message.SerializeToString() + field + bytes([size])


def build_calibration(time_ns: int, camera: Camera) -> CameraCalibration:
    model, count = ("kannala_brandt", 4) if camera.lens == "fisheye" else ("rational_polynomial", 8)
    fx, fy, cx, cy = camera.fx, camera.fy, camera.cx, camera.cy
    return CameraCalibration(
        width=camera.width,
        height=camera.height,
        distortion_model=model,
        D=(*camera.distortion, *[0.0] * count)[:count],
        K=(fx, 0, cx, 0, fy, cy, 0, 0, 1),
        R=(1, 0, 0, 0, 1, 0, 0, 0, 1),
        P=(fx, 0, cx, 0, 0, fy, cy, 0, 0, 0, 1, 0),
        **build_header_fields(time_ns, "camera"),
    )


def build_pose(time_ns: int, odometry: Odometry) -> PoseInFrame:
    fields: Any = {
        "position": _to_xyzw(odometry.position_m),
        "orientation": _to_xyzw(odometry.world_from_body),
    }
    return PoseInFrame(pose=fields, **build_header_fields(time_ns, "world"))


def build_transforms(pose: PoseInFrame, camera: Camera | None) -> FrameTransforms:
    half = (camera.tilt_rad if camera else 0.0) / 2
    down = (math.cos(half) - math.sin(half)) / 2
    up = (math.cos(half) + math.sin(half)) / 2
    message = FrameTransforms()
    for parent, child, translation, rotation in (
        ("world", "body", pose.pose.position, pose.pose.orientation),
        ("body", "camera", {}, _to_xyzw((-down, down, -up, up))),
    ):
        message.transforms.add(
            timestamp=pose.timestamp,
            parent_frame_id=parent,
            child_frame_id=child,
            translation=translation,
            rotation=rotation,
        )
    return message


def build_annotations(time_ns: int, seen: Iterable[SeenGate]) -> ImageAnnotations:
    message = ImageAnnotations()
    for gate in seen:
        message.points.add(
            type="LINE_LOOP",
            # Foxglove's origin is the corner of the first pixel, and ours is its centre.
            points=[{"x": x + 0.5, "y": y + 0.5} for x, y in gate.corners_px],
            outline_color=_GREEN,
            thickness=2,
            timestamp=_build_timestamp(time_ns),
        )
    return message


def build_scene(time_ns: int, plan: PlanRecord) -> SceneUpdate:
    lines = [
        _build_line(
            "LINE_LOOP", gate.get_outline_m(gate.frame_m / 2).tolist(), _ORANGE, gate.frame_m
        )
        for gate in plan.gates
    ]
    lines.append(_build_line("LINE_STRIP", plan.plan_m, _BLUE, 0.04))
    entity: Any = {"id": "plan", "lines": lines, **build_header_fields(time_ns, "world")}
    return SceneUpdate(entities=[entity])


def build_log(time_ns: int, text: str, level: Any) -> Log:
    return Log(timestamp=_build_timestamp(time_ns), level=level, message=text, name="holeshot")


def _build_line(
    kind: str, points: Iterable[Vector], colour: object, width_m: float
) -> dict[str, Any]:
    return {
        "type": kind,
        "pose": {"orientation": {"w": 1}},
        "thickness": width_m,
        "points": [{"x": x, "y": y, "z": z} for x, y, z in points],
        "color": colour,
    }


def _to_xyzw(values: Sequence[float]) -> dict[str, float]:
    return dict(zip("xyzw", values, strict=False))


def _build_timestamp(time_ns: int) -> dict[str, int]:
    return {"seconds": time_ns // 10**9, "nanos": time_ns % 10**9}


def build_header_fields(time_ns: int, frame_id: str) -> dict[str, Any]:
    return {"timestamp": _build_timestamp(time_ns), "frame_id": frame_id}
