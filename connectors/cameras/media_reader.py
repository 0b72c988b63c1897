"""Image files, directories of images and video files as RGB uint8 frames."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import cv2
import numpy as np

from holeshot.protocol import InputError

DIRECTORY_FPS = 30.0
IMAGE_SUFFIXES = frozenset(
    [".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"]
)
# OpenCV may not decode these. They are listed so that they are reported, not ignored.
_UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    [".avif", ".dng", ".gif", ".heic", ".heif", ".jfif", ".jp2"]
)


@dataclass(frozen=True, slots=True)
class MediaFrame:
    image: np.ndarray
    path: Path
    index: int
    time_s: float | None = None  # since a video's first frame; None for an image file
    stored_size: tuple[int, int] | None = None  # before non-square pixels were resampled

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    def get_playback_time_s(self, requested_fps: float | None) -> float:
        """Return the video's timestamp, unless `requested_fps` overrides it."""
        if self.time_s is None or requested_fps:
            return self.index / (requested_fps or DIRECTORY_FPS)
        return self.time_s


class MediaReader:
    """An image file, a directory of images in name order, or a video."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fps: float | None = None  # of a video
        self.image_paths: list[Path] = []
        self.frame_count: int | None  # None if a video's header omits it
        if not path.exists():
            raise InputError(f"there is no file or directory {path}")
        if path.is_dir() or _is_image_file(path):
            self.image_paths = list_images(path) if path.is_dir() else [path]
            self.frame_count = len(self.image_paths)
        else:
            self.fps, self.frame_count = _probe_video(path)

    @property
    def is_video(self) -> bool:
        return not self.image_paths

    def read_frames(self, on_unreadable: Callable[[InputError], None]) -> Iterator[MediaFrame]:
        """Yield each frame. An unreadable one goes to `on_unreadable` and is skipped."""
        if self.fps:
            yield from _read_video_frames(self.path, self.fps, on_unreadable)
        for index, path in enumerate(self.image_paths):
            try:
                image = read_image(path)
            except InputError as error:
                if path == self.path:
                    raise
                on_unreadable(error)
            else:
                yield MediaFrame(image, path, index)


def list_images(directory: Path) -> list[Path]:
    """List the image files in numeric order: 2.png before 10.png, and 7.15.png before 7.2.png.

    Digits after a point are a fraction, unless that makes two names equal, as 1.1 and 1.10.
    """
    image_paths = [
        path for path in directory.iterdir() if _is_image_file(path) and path.name[0] != "."
    ]
    if not image_paths:
        raise InputError(f"{directory} contains no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    by_decimals = {path: _get_sort_key(path.name, r"[0-9]+(?:\.[0-9]+)?") for path in image_paths}
    by_integers = {path: _get_sort_key(path.name, "[0-9]+") for path in image_paths}
    is_counter = len(set(by_decimals.values())) < len(set(by_integers.values()))
    keys = by_integers if is_counter else by_decimals
    return sorted(image_paths, key=lambda path: (keys[path], path.name))


def read_image(path: Path) -> np.ndarray:
    """Return RGB uint8, rotated by the EXIF tag, from grey, alpha or 16-bit files too."""
    try:
        data = np.fromfile(path, np.uint8)
        image = cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH) if len(data) else None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{path} is damaged, or not in a supported image format")
    if image.dtype == np.uint16:  # 10 and 12-bit sensors leave the high bits empty
        image = cv2.convertScaleAbs(
            image, alpha=255 / (2 ** max(int(image.max()).bit_length(), 8) - 1)
        )
    elif image.dtype != np.uint8:
        raise InputError(f"{path} has {image.dtype} pixels; save it with 8 or 16 bits")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def _is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES | _UNSUPPORTED_IMAGE_SUFFIXES and not path.is_dir()


def _get_sort_key(name: str, number_pattern: str) -> tuple[str | Decimal, ...]:
    parts = re.split(f"({number_pattern})", name.lower())
    return tuple(Decimal(part) if index % 2 else part for index, part in enumerate(parts))


def _probe_video(path: Path) -> tuple[float, int | None]:
    import av

    from holeshot.connectors.cameras.video_frames import DECODER_OPTIONS

    try:
        with av.open(str(path.absolute()), options=DECODER_OPTIONS) as container:
            stream = container.streams.video[0]
            if stream.codec_context.name != "ansi":  # FFmpeg decodes any text file as this
                return float(stream.guessed_rate or 30), stream.frames or None
    except av.FFmpegError, IndexError, AttributeError:
        pass
    raise InputError(f"{path} is damaged, or neither an image nor a video")


def _read_video_frames(
    path: Path, fps: float, on_unreadable: Callable[[InputError], None]
) -> Iterator[MediaFrame]:
    import av

    from holeshot.connectors.cameras.video_frames import DECODER_OPTIONS, VideoFrameConverter

    index = 0
    time_s = -1 / fps
    offset_s: float | None = None
    with av.open(str(path.absolute()), options=DECODER_OPTIONS) as container:
        stream = container.streams.video[0]
        converter = VideoFrameConverter(stream)
        try:
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    on_unreadable(InputError(f"{path} is damaged near frame {index}"))
                    continue
                for frame in frames:
                    if frame.time is None:  # a raw stream has no timestamps
                        time_s += 1 / fps
                    else:
                        if offset_s is None or frame.time + offset_s < time_s:  # joined clips
                            offset_s = time_s + 1 / fps - frame.time
                        time_s = frame.time + offset_s
                    image, stored_size = converter.convert(frame)
                    yield MediaFrame(image, path, index, round(time_s, 9), stored_size)
                    index += 1
        except av.FFmpegError as error:
            on_unreadable(InputError(f"{path} is truncated at frame {index}: {error.strerror}"))
