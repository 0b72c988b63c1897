"""JPEG decoding for untrusted input. libjpeg-turbo reads the size and enforces it."""

from __future__ import annotations

import numpy as np
import simplejpeg

from holeshot.protocol.errors import InputError
from holeshot.protocol.headers import require_image_size

MAX_SCAN_COUNT = 100  # each scan costs a pass over the image; encoders write about 10
_START_OF_SCAN = b"\xff\xda"


def read_jpeg_size(data: bytes | memoryview) -> tuple[int, int] | None:
    """Return (width, height) as the decoder reads them, or None if the header is invalid."""
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return width, height


def decode_jpeg(data: bytes | memoryview, size: tuple[int, int] | None = None) -> np.ndarray:
    """Decode `data` to RGB, ignoring any EXIF orientation.

    Args:
        data: The JPEG file's bytes.
        size: The expected (width, height). None accepts any size within the protocol's limits.

    Raises:
        InputError: The data is truncated, corrupt, of another size or over the limits.
    """
    actual_size = read_jpeg_size(data)
    if actual_size is None:
        raise InputError("the JPEG header is missing or invalid")
    width, height = actual_size
    if size is not None and actual_size != size:
        raise InputError(f"the JPEG is {width}x{height}, expected {size[0]}x{size[1]}")
    require_image_size(width, height)
    if (scan_count := bytes(data).count(_START_OF_SCAN)) > MAX_SCAN_COUNT:
        raise InputError(f"the JPEG has {scan_count} scans; the limit is {MAX_SCAN_COUNT}")
    image = np.empty((height, width, 3), np.uint8)  # the decoder refuses to exceed this buffer
    try:
        try:
            simplejpeg.decode_jpeg(data, buffer=image)
        except ValueError as error:
            if "extraneous bytes" not in str(error):
                raise
            simplejpeg.decode_jpeg(data, buffer=image, strict=False)  # webcams pad their frames
    except ValueError as error:
        raise InputError(str(error)) from None
    return image
