"""Image encoding that adapts to the link: raw, then JPEG quality, then size."""

import math
import statistics
from collections import deque
from typing import Literal, NamedTuple

import numpy as np
import simplejpeg

from holeshot.protocol.headers import Encoding

EncodingMode = Literal["auto", "raw", "jpeg"]


class _Level(NamedTuple):
    quality: int
    divisor: int  # of the width and height
    relative_bytes: float  # typical of a camera image


FAST_BYTES_PER_S = 150e6  # a JPEG encoder's throughput; on a faster link raw is always quicker
_RAW = 0
_BEST_JPEG = 1
_BEST_NETWORK_JPEG = 2  # half the packets of _BEST_JPEG, so half the stalls and air time
_LEVELS = (
    _Level(0, 1, 10.0),
    _Level(90, 1, 1.0),
    _Level(75, 1, 0.55),
    _Level(55, 1, 0.38),
    _Level(35, 1, 0.28),
    _Level(70, 2, 0.18),
    _Level(40, 2, 0.12),
    _Level(60, 4, 0.06),
    _Level(30, 4, 0.04),
)
_MIN_SIDE_PX = 64  # of a downscaled image
_MAX_TRANSFER_FRACTION = 1 / 3  # of a frame period, for the transfer of one frame
_CONGESTED_FRAME_COUNT = 4  # consecutive slow frames; jitter and short outages affect fewer
_LOOPBACK_CONGESTED_FRAME_COUNT = 15  # there, a busy host is a likelier cause than the link
_SEVERE_DELAY_FACTOR = 20  # times the allowed transfer time, which a busy host does not sustain
_RAW_STALL_COUNT = 2  # slow frames in one window that end raw pixels on a network
_WINDOW_FRAMES = 30
_MAX_UPGRADE_DELAY_FRAMES = 600


def _halve_image(image: np.ndarray) -> np.ndarray:
    """Average blocks of 2x2 pixels. An odd side's last row or column is repeated."""
    height, width, _ = image.shape
    if height % 2 or width % 2:
        image = np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
    rows = np.add(image[::2], image[1::2], dtype=np.uint16).reshape(-1)
    rows[:-3] += rows[3:]  # contiguous, which is much quicker than strided pairs of pixels
    rows += 2
    rows >>= 2
    pixels = rows.astype(np.uint8).view("V3")[::2].copy()
    return pixels.view(np.uint8).reshape(image.shape[0] // 2, -1, 3)


class ImageEncoder:
    """Encodes one flight's images. In mode "auto", `observe_*` calls select the level.

    Args:
        mode: "raw" and "jpeg" never adapt.
        fps: The frame rate.
        is_fast_link: Raw pixels are quicker than JPEG on this link, when it is not congested.
        is_loopback: The bridge's address is on this host.
        jitter_s: The link's variation in delay, which does not count as congestion.
    """

    def __init__(
        self,
        mode: EncodingMode,
        fps: float,
        *,
        is_fast_link: bool = True,
        is_loopback: bool = True,
        jitter_s: float = 0.0,
    ) -> None:
        self._is_adaptive = mode == "auto"
        self._is_loopback = is_loopback
        self._max_transfer_s = _MAX_TRANSFER_FRACTION / fps
        self._jitter_s = jitter_s
        is_raw = mode == "raw" or (mode == "auto" and is_fast_link)
        self._best_jpeg_level = _BEST_JPEG if is_loopback or mode == "jpeg" else _BEST_NETWORK_JPEG
        self._best_level = self._level = _RAW if is_raw else self._best_jpeg_level
        self._base_delay_s = 0.0  # that does not depend on a frame's size, such as a longer route's
        self._frame_id = 0
        self._level_start_id = 0  # feedback on earlier frames describes the previous level
        self._payload_bytes = 0
        self._transfers_s: deque[float] = deque(maxlen=_WINDOW_FRAMES)
        self._observed_count = 0
        self._slow_run_count = 0
        self._upgrade_delay_frames = _WINDOW_FRAMES
        self._was_upgraded = False
        self.description = "raw" if is_raw else "JPEG"
        self.max_downscale = 1  # that the bridge restores
        self.max_payload_bytes = math.inf  # that the transport carries efficiently

    def encode_image(
        self, frame_id: int, image: np.ndarray
    ) -> tuple[Encoding, bytes | memoryview, int]:
        """Return the encoding, the payload, and the divisor of the image's width and height."""
        self._frame_id = frame_id
        if self._level == _RAW:
            self._payload_bytes = image.nbytes
            return "rgb", np.ascontiguousarray(image).data.cast("B"), 1
        level = _LEVELS[self._level]
        divisor = 1
        max_divisor = min(level.divisor, self.max_downscale, min(image.shape[:2]) // _MIN_SIDE_PX)
        while 2 * divisor <= max_divisor:
            image = _halve_image(image)
            divisor *= 2
        quality = level.quality if divisor == level.divisor else _LEVELS[-1].quality
        jpeg = simplejpeg.encode_jpeg(np.ascontiguousarray(image), quality, "RGB", "420")
        self._payload_bytes = len(jpeg)
        self.description = f"JPEG {quality}, {image.shape[1]}x{image.shape[0]}"
        if self._is_adaptive and len(jpeg) > self.max_payload_bytes:
            self._downgrade(self.max_payload_bytes / len(jpeg))
        return "jpeg", jpeg, divisor

    def observe_transfer(self, frame_id: int, transfer_s: float) -> None:
        """Adapt to a frame's uplink time above the link's minimum delay."""
        if not self._is_adaptive or frame_id < self._level_start_id:
            return
        self._base_delay_s = min(self._base_delay_s, max(transfer_s, 0.0))
        transfer_s -= self._base_delay_s + self._jitter_s / 2
        if self._level == _RAW and transfer_s < self._payload_bytes / FAST_BYTES_PER_S:
            transfer_s = 0.0  # a large frame on a fast link: JPEG would take longer
        transfers_s = self._transfers_s
        transfers_s.append(transfer_s)
        self._observed_count += 1
        if transfer_s > self._max_transfer_s:
            self._slow_run_count += 1
            self._downgrade_if_congested()
            return
        self._slow_run_count = 0
        if self._level > self._best_level and self._observed_count >= self._upgrade_delay_frames:
            growth = _LEVELS[self._level - 1].relative_bytes / _LEVELS[self._level].relative_bytes
            fits_transport = self._payload_bytes * growth < self.max_payload_bytes
            if fits_transport and statistics.median(transfers_s) * growth < self._max_transfer_s:
                if self._was_upgraded:
                    self._upgrade_delay_frames = _WINDOW_FRAMES
                self._set_level(self._level - 1)

    def observe_throughput(self, bytes_per_s: float) -> None:
        """Adapt to a link that drops packets because it carries only `bytes_per_s`."""
        size_ratio = bytes_per_s * self._max_transfer_s / max(self._payload_bytes, 1)
        if self._is_adaptive and size_ratio < 1:
            self._downgrade(size_ratio)

    def observe_disconnect(self, *, is_timeout: bool) -> None:
        """Stop sending raw pixels after a timeout: the link may be too slow to give feedback."""
        if self._is_adaptive and is_timeout and self._level == _RAW:
            self._set_level(self._best_jpeg_level)

    def _downgrade_if_congested(self) -> None:
        transfers_s = list(self._transfers_s)
        if self._level == _RAW and not self._is_loopback:
            # One lost packet among a raw frame's hundreds stalls TCP, so raw is not tried again.
            if sum(item > self._max_transfer_s for item in transfers_s) >= _RAW_STALL_COUNT:
                self._best_level = self._best_jpeg_level
                self._set_level(self._best_jpeg_level)
            return
        if self._level == len(_LEVELS) - 1:
            if self._slow_run_count >= _WINDOW_FRAMES:  # smaller frames did not help
                self._base_delay_s += min(transfers_s) + self._jitter_s / 2
                self._set_level(self._level)
            return
        count = _CONGESTED_FRAME_COUNT
        if self._level == _RAW and transfers_s[-1] < _SEVERE_DELAY_FACTOR * self._max_transfer_s:
            count = _LOOPBACK_CONGESTED_FRAME_COUNT
        recent_s = transfers_s[-count:]
        is_draining = recent_s[-1] < recent_s[0] - self._max_transfer_s
        if self._slow_run_count >= count and not is_draining:
            self._downgrade(self._max_transfer_s / min(recent_s))

    def _downgrade(self, size_ratio: float) -> None:
        """Select the best lower level whose size is at most `size_ratio` of the current size."""
        target = _LEVELS[self._level].relative_bytes * max(size_ratio, 0.1)
        level = min(self._level + 1, len(_LEVELS) - 1)
        while level < len(_LEVELS) - 1 and _LEVELS[level].relative_bytes > target:
            level += 1
        if self._was_upgraded and self._observed_count < 2 * _WINDOW_FRAMES:
            doubled = 2 * self._upgrade_delay_frames
            self._upgrade_delay_frames = min(doubled, _MAX_UPGRADE_DELAY_FRAMES)
        self._set_level(level)

    def _set_level(self, level: int) -> None:
        self._was_upgraded = level < self._level
        self._level = level
        self._level_start_id = self._frame_id + 1
        self._transfers_s.clear()
        self._observed_count = 0
        self._slow_run_count = 0
        if level == _RAW:
            self.description = "raw"
