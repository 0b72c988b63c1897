"""Exports a recording as video, optionally with detections, sticks and status overlaid."""

import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from holeshot.bridge.recording.images import get_stick_positions
from holeshot.bridge.recording.reader import Recording, Step
from holeshot.protocol import InputError, Vehicle

VIDEO_FORMATS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov"}
_MIN_WIDTH_PX = 640  # keeps the caption legible
_TIME_BASE = Fraction(1, 60_000)
_WHITE = (255, 255, 255)
_GREEN = (61, 240, 140)
_STATUS_COLOURS = {"ok": _GREEN, "late": (255, 196, 61), "failsafe": (255, 92, 92)}
_MAX_COORDINATE_PX = 20_000


def draw_overlay(
    image: np.ndarray, step: Step, vehicle: Vehicle, size: tuple[int, int]
) -> np.ndarray:
    width, height = size
    canvas: np.ndarray = cv2.resize(image, size)
    scale = width / _MIN_WIDTH_PX
    stretch = width / image.shape[1], height / image.shape[0]
    thickness = max(round(2 * scale), 1)
    for gate in step.turn.seen if step.turn else ():
        corners = (np.reshape(gate.corners_px, (-1, 2)) + 0.5) * stretch
        if corners.size and (np.abs(corners) < _MAX_COORDINATE_PX).all():
            cv2.polylines(canvas, [corners.astype(np.int32)], True, _GREEN, thickness, cv2.LINE_AA)
    canvas[: round(26 * scale)] //= 3
    reply = step.reply
    odometry = step.header.odometry
    speed = f"{math.hypot(*odometry.velocity_mps):.1f} m/s" if odometry else ""
    caption = f"{step.time_s:.2f} s   {speed}   {reply.policy[:32] if reply else ''}"
    _draw_text(canvas, caption.encode("ascii", "replace").decode(), 8, scale, _WHITE)
    if reply:
        _draw_text(canvas, reply.status, _MIN_WIDTH_PX - 70, scale, _STATUS_COLOURS[reply.status])
        throttle, roll, pitch, yaw = get_stick_positions(reply.control, vehicle)
        _draw_stick(canvas, -1, yaw, throttle, scale)
        _draw_stick(canvas, 1, roll, pitch, scale)
    return canvas


def _draw_text(
    canvas: np.ndarray, text: str, x: int, scale: float, colour: tuple[int, ...]
) -> None:
    origin = round(x * scale), round(18 * scale)
    cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale / 2, colour, 1, cv2.LINE_AA)


def _draw_stick(canvas: np.ndarray, side: int, right: float, up: float, scale: float) -> None:
    half = round(28 * scale)
    x, y = canvas.shape[1] // 2 + side * round(36 * scale), canvas.shape[0] - round(38 * scale)
    canvas[max(y - half, 0) : y + half, x - half : x + half] //= 3
    cv2.line(canvas, (x - half, y), (x + half, y), (130, 130, 130))
    cv2.line(canvas, (x, y - half), (x, y + half), (130, 130, 130))
    knob = round(x + right * half), round(y - up * half)
    cv2.circle(canvas, knob, round(5 * scale), _WHITE, -1, cv2.LINE_AA)


def write_video(
    recording: Recording, steps: Iterable[Step], path: Path, *, overlay: bool = True
) -> None:
    """Write each frame at its recorded time, so gaps in the flight remain in the video."""
    with av.open(str(path.absolute()), "w", format=VIDEO_FORMATS[path.suffix.lower()]) as container:
        stream = None
        pts = -1
        for step in steps:
            if (image := recording.read_image(step.time_s, step.header)) is None:
                continue
            stream = stream or _add_stream(
                container, image, recording.hello.fps, _MIN_WIDTH_PX if overlay else 0
            )
            size = stream.codec_context.width, stream.codec_context.height
            if overlay:
                canvas = draw_overlay(image, step, recording.hello.vehicle, size)
            else:
                canvas = cv2.resize(image, size)
            frame = av.VideoFrame.from_ndarray(canvas, format="rgb24")
            frame.pts = pts = max(round(step.time_s / _TIME_BASE), pts + 60)
            frame.time_base = _TIME_BASE
            container.mux(stream.encode(frame))
        if stream is None:
            raise InputError(f"{recording.path} holds no frames to make a video of")
        container.mux(stream.encode())


def _add_stream(
    container: av.container.OutputContainer, image: np.ndarray, fps: float, min_width_px: int
) -> av.VideoStream:
    height, width = image.shape[:2]
    zoom = min(max(min_width_px / width, 1), 4096 / max(width, height))
    stream = container.add_stream("h264", max(round(fps), 1), {"crf": "23", "preset": "superfast"})
    codec = stream.codec_context
    codec.width, codec.height = (2 * math.ceil(side * zoom / 2) for side in (width, height))
    codec.pix_fmt = "yuv420p"
    codec.time_base = _TIME_BASE
    codec.thread_type = "FRAME"  # the default, slices, makes the threads wait for each other
    return stream
