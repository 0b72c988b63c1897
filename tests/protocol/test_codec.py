from dataclasses import dataclass, field

import msgpack
import numpy as np
import pytest

from holeshot.protocol import Camera, Control, Course, Gate, Hello, InputError, Pose
from holeshot.protocol.codec import parse_dataclass, to_builtins


def test_hello_round_trips_with_numpy_values_and_unknown_keys():
    course = Course((Gate(np.array([1, 2, 3]), np.float32(0.5)),), 2, Pose((0, 0, 1)))
    sent = Hello(camera=Camera.from_fov(64, 48, 90), course=course, odometry=True)
    data = msgpack.unpackb(msgpack.packb(sent, default=to_builtins)) | {"from_the_future": 1}
    hello = parse_dataclass(Hello, data, "hello")
    assert (hello.camera, hello.course.gates) == (sent.camera, (Gate((1, 2, 3), 0.5),))


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        ({"fps": "fast"}, "hello: fps must be a number, not 'fast'"),
        ({"fps": True}, "fps must be a number"),
        ({"fps": float("nan")}, "fps must be from"),
        ({"course": {"gates": [{"yaw_rad": 0}]}}, r"course.gates\[0\] has no position_m"),
        ({"course": {"gates": [{"position_m": [1, 2]}]}}, "position_m must be a list of 3"),
        ({"controls": ["wheels"]}, "must be 'sticks' or 'rates'"),
        ({"lockstp": True}, "unknown key 'lockstp'; did you mean lockstep"),
    ],
)
def test_parse_error_names_path(data, expected_text):
    with pytest.raises(InputError, match=expected_text):
        parse_dataclass(Hello, data, "hello", refuse="unknown")


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -101])
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("make", [Control.sticks, Control.rates])
def test_control_rejects_out_of_range_values(make, axis, bad):
    with pytest.raises(InputError, match="must be"):
        make(*(bad if index == axis else 0 for index in range(4)))


def test_declared_key_replaces_field_name():
    @dataclass
    class Record:
        renamed: int = field(metadata={"key": "stored"})

    assert to_builtins(parse_dataclass(Record, {"stored": 1}, "record")) == {"stored": 1}
