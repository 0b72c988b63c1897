import struct
import tracemalloc

import cv2
import numpy as np
import pytest

from holeshot.bridge.flights import image_decoding
from holeshot.protocol import InputError, ProtocolError
from holeshot.protocol.headers import FrameHeader
from holeshot.protocol.jpeg import decode_jpeg

IMAGE = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
JPEG = cv2.imencode(".jpg", IMAGE)[1].tobytes()


def make_oversized_jpeg(side_px):
    """Return a JPEG in which a parser that gives the TEM marker a length finds 64x48."""
    size_offset = JPEG.index(b"\xff\xc0") + 5
    oversized = JPEG[:size_offset] + struct.pack(">HH", side_px, side_px) + JPEG[size_offset + 4 :]
    decoy_offset = 4 + 0xFFE0  # the APP0 marker, read as the length of TEM
    head = (b"\xff\xd8\xff\x01" + oversized[2:]).ljust(decoy_offset, b"\0")
    return head + JPEG[size_offset - 5 : size_offset + 14]


@pytest.mark.parametrize("side_px", [2000, 20000])
def test_jpeg_larger_than_its_frame_header_is_refused_without_allocation(side_px):
    header = FrameHeader(1, 64, 48, "jpeg")
    payload = memoryview(make_oversized_jpeg(side_px))
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match=f"says 64x48 but its JPEG is {side_px}x{side_px}"):
            image_decoding.validate_payload_size(header, payload)
        with pytest.raises(InputError, match=f"{side_px}x{side_px}"):
            image_decoding.decode_image(header, payload)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_jpeg_without_expected_size_is_bounded_by_the_protocol_limit():
    with pytest.raises(InputError, match="20000x20000 is outside the limits"):
        decode_jpeg(make_oversized_jpeg(20000))


def test_jpeg_with_too_many_scans_is_refused():
    progressive = cv2.imencode(".jpg", IMAGE, (cv2.IMWRITE_JPEG_PROGRESSIVE, 1))[1].tobytes()
    assert decode_jpeg(progressive).shape == IMAGE.shape
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    with pytest.raises(InputError, match="scans"):
        decode_jpeg(progressive[:-2] + last_scan * 200 + progressive[-2:])


@pytest.mark.parametrize("padding", [b"", bytes(40)], ids=["clean", "webcam padding"])
@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0]], ids=["colour", "grey"])
def test_decoded_pixels_match_opencv(image, padding):
    encoded = cv2.imencode(".jpg", image)[1]
    data = encoded.tobytes()[:-2] + padding + b"\xff\xd9"
    assert (decode_jpeg(data) == cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)).all()
