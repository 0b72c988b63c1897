"""Messages, framing, units and camera models. No I/O."""

from holeshot.protocol.camera import Camera
from holeshot.protocol.course import Course, Gate, Pole, Pose
from holeshot.protocol.errors import (
    HoleshotError,
    InputError,
    LinkError,
    PolicyError,
    ProtocolError,
    RefusedError,
)
from holeshot.protocol.messages import Control, Frame, Hello, ImuSample, Odometry, Reply, Status
from holeshot.protocol.vehicle import Vehicle

__all__ = [
    "Camera",
    "Control",
    "Course",
    "Frame",
    "Gate",
    "Hello",
    "HoleshotError",
    "ImuSample",
    "InputError",
    "LinkError",
    "Odometry",
    "Pole",
    "PolicyError",
    "Pose",
    "ProtocolError",
    "RefusedError",
    "Reply",
    "Status",
    "Vehicle",
]
