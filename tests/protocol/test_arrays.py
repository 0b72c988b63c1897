import numpy as np
import pytest

from holeshot.protocol import Frame, InputError, ProtocolError
from holeshot.protocol.arrays import ArrayRef, pack_arrays
from holeshot.protocol.headers import FrameHeader

IMAGE = np.zeros((1, 1, 3), np.uint8)


def test_arrays_round_trip_as_aligned_views():
    extras = {
        "big endian": np.arange(3, dtype=">f8"),
        "strided": np.arange(12, dtype=np.int16).reshape(3, 4).T,
        "scalar": 2.5,
        "empty": np.zeros((0, 2), bool),
    }
    down = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    frame = Frame(IMAGE, images={"down": down}, depth_m=np.eye(2), extras=extras)
    refs, buffers = pack_arrays(frame, IMAGE.size)
    assert any(np.shares_memory(np.frombuffer(buffer, np.uint8), down) for buffer in buffers)
    payload = memoryview(b"".join([IMAGE.tobytes(), *buffers]))
    header = FrameHeader(1, 1, 1, arrays=refs)
    decoded = header.to_frame(IMAGE, payload)
    assert len(header.get_image_payload(payload)) == IMAGE.size
    np.testing.assert_array_equal(decoded.images["down"], down)
    np.testing.assert_array_equal(decoded.depth_m, np.eye(2, dtype=np.float32), strict=True)
    for name, array in extras.items():
        assert np.array_equal(decoded.extras[name], array) and decoded.extras[name].flags.aligned


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": {"down": np.zeros((2, 2, 3))}}, "expected uint8"),
        ({"depth_m": np.zeros((2, 2), np.uint16)}, "in metres"),
        ({"extras": {"name": np.array([None])}}, "dtype object"),
        ({"extras": dict.fromkeys(map(str, range(65)), 0)}, "at most 64"),
    ],
)
def test_invalid_array_is_refused(arrays, message):
    with pytest.raises(InputError, match=message):
        pack_arrays(Frame(IMAGE, **arrays), IMAGE.size)


def test_array_beyond_payload_is_refused():
    header = FrameHeader(1, 1, 1, arrays=(ArrayRef("extra", "x", "float32", (4,), 0),))
    with pytest.raises(ProtocolError, match="exceed the payload"):
        header.get_image_payload(memoryview(bytes(15)))
