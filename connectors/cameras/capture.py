"""Capturing a camera's newest image on a thread. A camera that stops is reopened."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2

from holeshot.connectors.cameras import sources
from holeshot.connectors.cameras.media_reader import DIRECTORY_FPS, MediaReader
from holeshot.connectors.cameras.sources import CapturedImage
from holeshot.connectors.common.workers import ThreadedImageSource
from holeshot.protocol import InputError, LinkError

_FIRST_IMAGE_TIMEOUT_S = 15.0  # some encoders send a key frame only every 10 s
_RETRY_INTERVAL_S = 0.2
_FPS_SAMPLE_COUNT = 16
_FPS_SAMPLE_TIMEOUT_S = 2.0


def is_live(source: str) -> bool:
    return sources.is_device(source) or sources.is_stream(source)


class CameraCapture(ThreadedImageSource[CapturedImage]):
    """Blocks until images arrive. `size` and `fps` select a device's mode; `fps` paces files."""

    def __init__(
        self,
        source: str,
        skipped: Counter[str],
        size: tuple[int, int] | None = None,
        fps: float | None = None,
    ) -> None:
        self.name = sources.redact_credentials(source)
        self.fault_reason: str | None = None  # set while no images arrive
        self.has_ended = False  # only files end
        self._source = source
        self._skipped = skipped
        self._mode = size, fps
        self.is_live = is_live(source)
        self._media = None if self.is_live else MediaReader(Path(source))
        self.fps = fps or (self._media and self._media.fps) or DIRECTORY_FPS
        self.size = (0, 0)
        self.stored_size: tuple[int, int] | None = None
        self._timestamps_s: deque[float] = deque(maxlen=_FPS_SAMPLE_COUNT)
        super().__init__(self._capture_images)
        self._thread.start()
        try:
            self._wait_for_images()
        except BaseException:
            self.close()
            raise

    def _wait_for_images(self) -> None:
        deadline_s = time.perf_counter() + _FIRST_IMAGE_TIMEOUT_S
        while not self._timestamps_s:
            self._thread.raise_if_failed()
            if self.has_ended or time.perf_counter() > deadline_s:
                raise InputError(f"{self.name} delivered no image that can be decoded")
            time.sleep(0.01)
        if not self._media:
            self.fps = min(max(round(self._measure_fps(), 1), 0.1), self._mode[1] or 240.0)

    def _measure_fps(self) -> float:
        """A camera's nominal rate is often wrong."""
        deadline_s = time.perf_counter() + _FPS_SAMPLE_TIMEOUT_S
        while len(self._timestamps_s) < _FPS_SAMPLE_COUNT and time.perf_counter() < deadline_s:
            time.sleep(0.01)
        intervals_s = sorted(end - start for start, end in pairwise(list(self._timestamps_s)))
        intervals_s = intervals_s[1:-1] or intervals_s  # the first timestamp may be an outlier
        total_s = sum(intervals_s)
        return len(intervals_s) / total_s if total_s > 0 else 1 / _FPS_SAMPLE_TIMEOUT_S

    def _capture_images(self) -> None:
        try:
            for captured in self._open_source():
                if self._thread.stop_event.is_set():
                    return
                if captured and (captured := self._match_initial_size(captured)):
                    self.fault_reason = None
                    self._queue.put(captured)
                    self._timestamps_s.append(captured.timestamp_s)
        except LinkError as error:
            if not self._timestamps_s:
                raise
            self._skipped["camera outages"] += self.fault_reason is None
            self.fault_reason = str(error)
            self._thread.stop_event.wait(_RETRY_INTERVAL_S)
        else:
            self.has_ended = True
            self._thread.stop_event.set()
            self._queue.notify()

    def _open_source(self) -> Iterator[CapturedImage | None]:
        if self._media:
            return self._read_paced_images(self._media)
        if sources.is_device(self._source):
            return sources.read_device_images(self._source, *self._mode)
        return sources.read_stream_images(self._source, self._skipped)

    def _read_paced_images(self, media: MediaReader) -> Iterator[CapturedImage]:
        due_s = -math.inf
        previous_time_s = 0.0
        for frame in media.read_frames(lambda _: self._skipped.update(["unreadable pictures"])):
            time_s = frame.get_playback_time_s(self._mode[1])
            due_s = max(due_s + time_s - previous_time_s, time.perf_counter())
            previous_time_s = time_s
            self._thread.stop_event.wait(max(due_s - time.perf_counter(), 0))
            now_s = time.perf_counter()
            yield CapturedImage(frame.image, now_s, now_s, frame.stored_size)

    def _match_initial_size(self, captured: CapturedImage) -> CapturedImage | None:
        """Resize after a reconnect in another mode, because the flight's camera is fixed."""
        height, width, _ = captured.image.shape
        if not self._timestamps_s:
            self.size = width, height
            self.stored_size = captured.stored_size
        if (width, height) == self.size:
            return captured
        if abs(width * self.size[1] / (height * self.size[0]) - 1) <= 0.01:
            return replace(captured, image=cv2.resize(captured.image, self.size))
        self.fault_reason = f"{self.name} changed its aspect ratio: it is now {width}x{height}"
        self._skipped["pictures of another shape"] += 1
        return None
