"""Decoded video frames as upright RGB images with square pixels, for files and streams."""

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from holeshot.protocol.camera import MAX_SIDE_PX
from holeshot.protocol.framing import MAX_PAYLOAD_BYTES

# The decoder refuses a larger frame before it allocates one.
DECODER_OPTIONS = {"max_pixels": str(max(MAX_PAYLOAD_BYTES // 3, 8192 * 4320))}
_SQUARE_PIXEL_TOLERANCE = 0.005


class VideoFrameConverter:
    def __init__(self, stream: av.VideoStream) -> None:
        stream.codec_context.options = dict(DECODER_OPTIONS)
        self._stream = stream
        self._reformatter = VideoReformatter()

    def convert(self, frame: av.VideoFrame) -> tuple[np.ndarray, tuple[int, int]]:
        """Return the image, and the size that it would have without resampling."""
        stream = self._stream
        ratio = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
        pixel_aspect = float(ratio or 1)
        width = frame.width
        if abs(pixel_aspect - 1) > _SQUARE_PIXEL_TOLERANCE:
            width = min(max(round(width * pixel_aspect), 1), MAX_SIDE_PX)
        image = self._reformatter.reformat(frame, width, frame.height, "rgb24").to_ndarray()
        quarter_turns = round(frame.rotation / 90)
        stored_size = (
            (frame.height, frame.width) if quarter_turns % 2 else (frame.width, frame.height)
        )
        return np.ascontiguousarray(np.rot90(image, quarter_turns)), stored_size
