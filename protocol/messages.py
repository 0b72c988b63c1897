"""The messages of a flight: Hello, Frame, Control and Reply."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from holeshot.protocol.camera import Camera
from holeshot.protocol.course import Course
from holeshot.protocol.errors import InputError
from holeshot.protocol.units import Quaternion, Vector, require_within
from holeshot.protocol.vehicle import Vehicle

VERSION = 1
MAX_NAME_CHARS = 200
RESUME_TIMEOUT_S = 10.0
Status = Literal["ok", "late", "failsafe"]
ControlKind = Literal["sticks", "rates", "attitude", "velocity"]
ControlValues = tuple[float, float, float, float]
RequiredInput = Literal["camera", "course", "odometry", "imu"]
CONTROL_KINDS: tuple[ControlKind, ...] = ("sticks", "rates", "attitude", "velocity")
CONTROL_LIMITS: dict[ControlKind, tuple[ControlValues, ControlValues]] = {  # low, high
    "sticks": ((-1.0, -1.0, -1.0, -1.0), (1.0, 1.0, 1.0, 1.0)),
    "rates": ((0.0, -100.0, -100.0, -100.0), (1.0, 100.0, 100.0, 100.0)),
    "attitude": ((0.0, -math.tau, -math.tau, -math.tau), (1.0, math.tau, math.tau, math.tau)),
    "velocity": ((-100.0, -100.0, -100.0, -100.0), (100.0, 100.0, 100.0, 100.0)),
}
_CONTROL_REQUIREMENTS = {
    "sticks": "sticks must be from -1 to 1",
    "rates": "thrust must be from 0 to 1 and rates within 100 rad/s",
    "attitude": "thrust must be from 0 to 1 and angles within 2 pi rad",
    "velocity": "velocities must be within 100 m/s and the yaw rate within 100 rad/s",
}


@dataclass(frozen=True, slots=True)
class Control:
    """Four values, whose meaning depends on `kind`. Each kind has a constructor."""

    kind: ControlKind
    values: ControlValues

    def __post_init__(self) -> None:
        if self.kind not in CONTROL_LIMITS:
            raise InputError(f"kind is {self.kind!r}; use {', '.join(CONTROL_LIMITS)}")
        a, b, c, d = self.values
        low, high = CONTROL_LIMITS[self.kind]
        limit = high[1]
        if not (low[0] <= a <= high[0] and abs(b) <= limit and abs(c) <= limit and abs(d) <= limit):
            raise InputError(f"{_CONTROL_REQUIREMENTS[self.kind]}, not {self.values}")

    @classmethod
    def sticks(
        cls, throttle: float = 0.0, roll: float = 0.0, pitch: float = 0.0, yaw: float = 0.0
    ) -> "Control":
        """Create a stabilised stick control. All zeros hold the vehicle level at its height.

        Args:
            throttle: From -1 to 1; positive climbs.
            roll: From -1 to 1; positive is right.
            pitch: From -1 to 1; positive is forward.
            yaw: From -1 to 1; positive is clockwise.

        Raises:
            InputError: If a value is out of range or NaN.
        """
        return cls("sticks", (float(throttle), float(roll), float(pitch), float(yaw)))

    @classmethod
    def rates(
        cls, thrust: float, roll: float = 0.0, pitch: float = 0.0, yaw: float = 0.0
    ) -> "Control":
        """Create a control of thrust and right-handed body rates.

        Args:
            thrust: From 0 to 1, linear in acceleration.
            roll: In rad/s about body x (forward).
            pitch: In rad/s about body y (left).
            yaw: In rad/s about body z (up).

        Raises:
            InputError: If `thrust` is out of range, a rate exceeds 100 rad/s, or a value is NaN.
        """
        return cls("rates", (float(thrust), float(roll), float(pitch), float(yaw)))

    @classmethod
    def attitude(
        cls, thrust: float, roll: float = 0.0, pitch: float = 0.0, yaw: float = 0.0
    ) -> "Control":
        """Create a control of thrust and attitude, as right-handed z-y-x Euler angles.

        Args:
            thrust: From 0 to 1, linear in acceleration.
            roll: In rad; positive tilts right.
            pitch: In rad; positive is nose down.
            yaw: The heading in rad, counter-clockwise from x in the odometry's world.

        Raises:
            InputError: If `thrust` is out of range, an angle exceeds 2 pi, or a value is NaN.
        """
        return cls("attitude", (float(thrust), float(roll), float(pitch), float(yaw)))

    @classmethod
    def velocity(
        cls, forward: float = 0.0, left: float = 0.0, up: float = 0.0, yaw_rate: float = 0.0
    ) -> "Control":
        """Create a control of velocity and yaw rate. All zeros hover.

        Args:
            forward: In m/s, level, along the vehicle's heading.
            left: In m/s, level.
            up: In m/s, along world z.
            yaw_rate: In rad/s; positive is counter-clockwise.

        Raises:
            InputError: If a value exceeds 100 or is NaN.
        """
        return cls("velocity", (float(forward), float(left), float(up), float(yaw_rate)))


@dataclass(frozen=True, slots=True)
class Odometry:
    """The vehicle's own estimate when the frame was captured. It may drift, jump or be NaN."""

    position_m: Vector
    velocity_mps: Vector  # world axes
    world_from_body: Quaternion
    rates_radps: Vector = (0.0, 0.0, 0.0)  # body axes


@dataclass(frozen=True, slots=True)
class ImuSample:
    time_s: float  # the clock of Frame.captured_s
    gyro_radps: Vector
    accel_mps2: Vector  # specific force in body axes: (0, 0, 9.81) at rest


@dataclass(frozen=True, slots=True)
class Hello:
    """The description of the vehicle and its sensors with which a client opens a flight."""

    version: int = VERSION
    policy: str | None = None  # None selects the bridge's default
    name: str = ""  # shown in `status`, the web UI and recordings
    camera: Camera | None = None
    vehicle: Vehicle = field(default_factory=Vehicle)
    course: Course | None = None
    fps: float = 60.0
    odometry: bool = False  # whether frames will carry it
    imu: bool = False
    controls: tuple[ControlKind, ...] = ("sticks", "rates")  # the kinds that the vehicle accepts
    lockstep: bool = False
    budget_s: float | None = None  # None selects the bridge's default
    round_trip_s: float = 0.0  # the minimum that the client measured
    jitter_s: float = 0.0  # the link's delay variation, added to the default budget
    real_vehicle: bool = False  # must name its policy, and is refused a simulation-only one
    airborne: bool = False  # the vehicle is already flying when the policy starts
    resumable: bool = False  # keep the flight for RESUME_TIMEOUT_S if the connection drops
    resume_token: str | None = field(default=None, repr=False)  # from the Welcome of that flight

    def __post_init__(self) -> None:
        require_within("fps", self.fps, 0.1, 10_000)
        require_within("round_trip_s", self.round_trip_s, 0, 60)
        require_within("jitter_s", self.jitter_s, 0, 60)
        if self.budget_s is not None:
            require_within("budget_s", self.budget_s, 0.001, 60)
        if max(len(self.name), len(self.policy or "")) > MAX_NAME_CHARS:
            raise InputError(f"a name has at most {MAX_NAME_CHARS} characters")

    def offers(self, need: RequiredInput) -> bool:
        return bool(getattr(self, need))


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One camera image, with the sensor data of its capture time."""

    image: np.ndarray  # uint8 (height, width, 3), RGB, top row first
    captured_s: float = 0.0  # the vehicle's clock: simulated time in a simulator
    odometry: Odometry | None = None
    imu: tuple[ImuSample, ...] = ()  # since the previous frame
    next_gate: int | None = None  # gates passed so far, over all laps
    id: int = 0  # the client numbers frames as it sends them
    age_s: float = 0.0  # real time from capture until the frame is passed to the client
    overridden: bool = False  # a pilot is in control, so the policy's controls are not applied
    images: Mapping[str, np.ndarray] = field(default_factory=dict)  # more cameras, as `image`
    depth_m: np.ndarray | None = None  # float32 (height, width), along the main camera's axis
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)  # the user's own arrays


@dataclass(frozen=True, slots=True)
class Reply:
    """The control for one frame: the policy's if `status` is `ok`, otherwise a fallback."""

    frame_id: int
    control: Control
    status: Status
    policy: str = ""
    stages_s: dict[str, float] = field(default_factory=dict)  # in order; they sum to the latency
    cause: str | None = None  # why it is not `ok`, or the policy's own notice
    next_gate: int | None = None  # the policy's count of gates passed
    chunk: tuple[Control, ...] = ()  # an action chunk's controls for the next frame periods

    @property
    def latency_s(self) -> float:
        """From capture to this reply's arrival at the client."""
        return sum(self.stages_s.values())
