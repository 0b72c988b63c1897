"""Devices and network streams as iterators of images. They raise LinkError when input stops."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from holeshot.connectors.common.state_buffer import SENDER_MAX_DRIFT
from holeshot.protocol import InputError, LinkError
from holeshot.protocol.clock_offset import ClockOffsetEstimator

if TYPE_CHECKING:
    import av

STALE_AGE_S = 0.25  # a frame this much older than the stream's minimum delay is dropped
_REOPEN_AFTER_STALE_S = 1.0  # of consecutive stale frames
_OPEN_TIMEOUT_S = 5.0
_READ_TIMEOUT_S = 1.0
_MIN_BLOCKING_READ_S = 0.002
_TIMESTAMPED_FORMATS = {"rtsp", "rtp", "sdp", "mpegts", "flv"}  # FFmpeg synthesises others'
_LOW_DELAY_OPTIONS = {
    "analyzeduration": "100000",
    "fpsprobesize": "0",
    "max_delay": "0",
    "overrun_nonfatal": "1",
    "probesize": "500000",
    "reorder_queue_size": "0",
    "rtsp_flags": "prefer_tcp",
}


@dataclass(frozen=True, slots=True)
class CapturedImage:
    image: np.ndarray
    capture_time_s: float  # by time.perf_counter(), excluding the camera's constant delay
    timestamp_s: float  # by the camera's clock, if it has one
    stored_size: tuple[int, int] | None = None  # before non-square pixels were resampled


def is_device(source: str) -> bool:
    return re.fullmatch(r"[0-9]{1,3}|/dev/(video[0-9]+|v4l/.+)", source) is not None


def is_stream(source: str) -> bool:
    return re.match(r"\w+://", source) is not None or source.lower().endswith(".sdp")


def redact_credentials(source: str) -> str:
    return re.sub(r"://[^/]*@", "://", source).partition("?")[0] if is_stream(source) else source


def read_device_images(
    source: str, size: tuple[int, int] | None, fps: float | None
) -> Iterator[CapturedImage]:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    device = cv2.VideoCapture(int(source) if source.isdigit() else source)
    try:
        if not device.isOpened():
            raise LinkError(
                f"cannot open camera {source}; plug it in, close other programs that use it, or "
                "try another number"
            )
        if size or fps:  # USB carries the faster modes only as JPEG
            device.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        if size:
            device.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            device.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        if fps:
            device.set(cv2.CAP_PROP_FPS, fps)
        while device.grab():
            now_s = time.perf_counter()
            is_decoded, bgr = device.retrieve()
            if is_decoded:
                yield CapturedImage(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), now_s, now_s)
        raise LinkError(f"camera {source} delivers no images")
    finally:
        device.release()


def read_stream_images(source: str, skipped: Counter[str]) -> Iterator[CapturedImage | None]:
    """Yield None for each packet without an image, so that the caller can stop."""
    import av

    from holeshot.connectors.cameras.video_frames import DECODER_OPTIONS

    redacted_source = redact_credentials(source)
    options = _LOW_DELAY_OPTIONS | DECODER_OPTIONS
    if "://" not in source:
        if not Path(source).is_file():
            raise InputError(f"there is no file {source}")
        options["protocol_whitelist"] = "file,udp,rtp"
    try:
        with av.open(
            source, options=options, timeout=(_OPEN_TIMEOUT_S, _READ_TIMEOUT_S)
        ) as container:
            if not container.streams.video:
                raise LinkError(f"{redacted_source} carries no video")
            yield from _decode_stream(container, skipped)
        cause = "it ended"
    except av.FFmpegError as error:
        cause = "the read timed out" if isinstance(error, av.ExitError) else str(error.strerror)
    raise LinkError(
        f"no video from {redacted_source} ({cause}); start the camera, or check the address"
    )


def _decode_stream(
    container: av.container.InputContainer, skipped: Counter[str]
) -> Iterator[CapturedImage | None]:
    import av

    from holeshot.connectors.cameras.video_frames import VideoFrameConverter

    stream = container.streams.video[0]
    stream.codec_context.thread_type = "SLICE"  # frame threading delays by one frame per thread
    has_timestamps = container.format.name in _TIMESTAMPED_FORMATS
    clock = ClockOffsetEstimator(SENDER_MAX_DRIFT)
    converter = VideoFrameConverter(stream)
    last_fresh_s = read_start_s = time.perf_counter()
    for packet in container.demux(stream):
        arrived_s = time.perf_counter()
        captured = None
        try:
            frames = packet.decode()
        except av.FFmpegError:  # expected until the first key frame
            frames = []
            skipped["undecodable video packets"] += 1
        for frame in frames[-1:]:
            timestamp_s = capture_time_s = arrived_s
            if has_timestamps and frame.time is not None:
                timestamp_s = frame.time
                is_queued = arrived_s - read_start_s < _MIN_BLOCKING_READ_S
                capture_time_s = clock.to_local_s(timestamp_s, arrived_s, backlog=is_queued)
            if arrived_s - capture_time_s > STALE_AGE_S:
                skipped["stale frames"] += 1
                if arrived_s - last_fresh_s > _REOPEN_AFTER_STALE_S:
                    return
                continue
            last_fresh_s = arrived_s
            if frame.is_corrupt:
                skipped["damaged frames"] += 1
            else:
                image, stored_size = converter.convert(frame)
                captured = CapturedImage(image, capture_time_s, timestamp_s, stored_size)
        yield captured
        read_start_s = time.perf_counter()
