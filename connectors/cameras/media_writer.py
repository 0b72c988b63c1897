"""Writing modified frames of a MediaReader as image files or as a video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from holeshot.connectors.cameras.media_reader import IMAGE_SUFFIXES, MediaFrame, MediaReader
from holeshot.protocol import InputError

VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")
_IMAGE_SEQUENCE_FPS = 10
_TIME_BASE = Fraction(1, 90_000)
_MIN_PTS_STEP = 90  # Matroska counts in milliseconds

WriteFrame = Callable[[MediaFrame, np.ndarray], None]


@contextmanager
def open_media_writer(media: MediaReader, output: Path, overwrite: bool) -> Iterator[WriteFrame]:
    """The suffix selects a video, an image or a directory. An interrupted video still plays."""
    suffix = output.suffix.lower()
    is_file = suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES
    if suffix in IMAGE_SUFFIXES and len(media.image_paths) != 1:
        raise InputError(
            f"{output} is one image, and {media.path} has many; name a directory or a .mp4"
        )
    if suffix in (".avi", ".webm", ".gif", ".m4v", ".mpg"):
        raise InputError(f"{output}: videos are written as {', '.join(VIDEO_SUFFIXES)}")
    if output.exists():
        if any(
            output.samefile(source)
            for source in (media.path, *media.image_paths[:1], media.path.parent)
        ):
            raise InputError(f"{output} is or contains the input; choose another output")
        if not overwrite and (output.is_file() or any(output.iterdir())):
            raise InputError(f"{output} exists; choose another name, or give --overwrite")
    (output.parent if is_file else output).mkdir(parents=True, exist_ok=True)
    if suffix in VIDEO_SUFFIXES:
        with _open_video_writer(output, media.fps or _IMAGE_SEQUENCE_FPS) as write:
            yield write
    else:
        yield lambda media_frame, image: _write_image(
            output if is_file else output / _get_file_name(media_frame), image
        )


def _get_file_name(media_frame: MediaFrame) -> str:
    if media_frame.path.suffix.lower() in (".jpg", ".jpeg", ".png"):
        return media_frame.path.name
    return (
        f"{media_frame.path.name}.png"
        if media_frame.time_s is None
        else f"{media_frame.index:06}.jpg"
    )


def _write_image(path: Path, image: np.ndarray) -> None:
    is_encoded, data = cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    if not is_encoded:
        raise InputError(f"{path}: colour cannot be saved as {path.suffix}; use .png")
    path.write_bytes(data.tobytes())


@contextmanager
def _open_video_writer(path: Path, fps: float) -> Iterator[WriteFrame]:
    import av

    with av.open(str(path.absolute()), "w") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast", "crf": "20"})
        codec = stream.codec_context
        codec.time_base = _TIME_BASE
        last_pts = -_MIN_PTS_STEP

        def write(media_frame: MediaFrame, image: np.ndarray) -> None:
            nonlocal last_pts
            if last_pts < 0:  # H.264 requires an even width and height
                codec.height, codec.width = (side + side % 2 for side in image.shape[:2])
            frame = av.VideoFrame.from_ndarray(
                _pad_to_size(image, codec.width, codec.height), "rgb24"
            )
            time_s = media_frame.index / fps if media_frame.time_s is None else media_frame.time_s
            frame.pts = last_pts = max(round(time_s / _TIME_BASE), last_pts + _MIN_PTS_STEP)
            frame.time_base = _TIME_BASE
            container.mux(stream.encode(frame))

        try:
            yield write
        finally:
            if last_pts >= 0:
                container.mux(stream.encode())


def _pad_to_size(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Scale the image at its own aspect ratio, and pad it to width x height."""
    scale = min(width / image.shape[1], height / image.shape[0])
    if not 1 <= scale < 1.02:
        size = [max(int(side * scale), 1) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    padding = 0, height - image.shape[0], 0, width - image.shape[1]
    return cv2.copyMakeBorder(image, *padding, cv2.BORDER_CONSTANT)
