"""Validates a frame's payload and decodes it to an RGB array."""

import cv2
import numpy as np

from holeshot.protocol import Frame, InputError, ProtocolError
from holeshot.protocol.headers import CHANNELS, FrameHeader
from holeshot.protocol.jpeg import decode_jpeg, read_jpeg_size

_TO_RGB = {
    "bgr": cv2.COLOR_BGR2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "bgra": cv2.COLOR_BGRA2RGB,
    "grey": cv2.COLOR_GRAY2RGB,
}


def validate_payload_size(header: FrameHeader, payload: memoryview) -> None:
    """Raise ProtocolError if `payload` does not match `header`. No pixels are decoded."""
    payload = header.get_image_payload(payload)
    width, height = header.width, header.height
    if header.encoding == "jpeg":
        if (size := read_jpeg_size(payload)) and size != header.jpeg_size:
            raise ProtocolError(
                f"frame {header.id} says {width}x{height} but its JPEG is {size[0]}x{size[1]}"
            )
    elif len(payload) != (expected_bytes := width * height * CHANNELS[header.encoding]):
        raise ProtocolError(
            f"frame {header.id} says {width}x{height} {header.encoding}, which is "
            f"{expected_bytes} bytes, but has {len(payload)}"
        )


def decode_frame(header: FrameHeader, payload: memoryview) -> Frame:
    return header.to_frame(decode_image(header, payload), payload)


def decode_image(header: FrameHeader, payload: memoryview) -> np.ndarray:
    payload = header.get_image_payload(payload)
    if header.encoding == "jpeg":
        try:
            image = decode_jpeg(payload, header.jpeg_size)
        except InputError as error:
            raise InputError(
                f"frame {header.id} is not a JPEG that can be decoded: {error}"
            ) from None
        if (scale := header.downscale) > 1:
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
            image = np.ascontiguousarray(image[: header.height, : header.width])
        return image
    shape = (header.height, header.width, CHANNELS[header.encoding])
    pixels: np.ndarray = np.ndarray(shape, np.uint8, payload)
    return pixels if header.encoding == "rgb" else cv2.cvtColor(pixels, _TO_RGB[header.encoding])
