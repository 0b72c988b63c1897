"""The simulator's telemetry and race status, in holeshot's axes."""

import struct
from collections import Counter, deque
from dataclasses import dataclass, replace

from holeshot.connectors.aigp.attitude import ImuAttitude
from holeshot.connectors.common.mavlink import Message, Telemetry
from holeshot.connectors.common.state_buffer import OdometryBuffer
from holeshot.protocol import ImuSample
from holeshot.protocol.units import Vector

_STATUS = struct.Struct("<BQqqIq")


@dataclass(frozen=True, slots=True)
class RaceStatus:
    """Times are since the simulator's last reset, and negative until they are set."""

    now_s: float
    start_s: float
    is_finished: bool
    active_gate: int
    last_gate_s: float  # since the start


def parse_race_status(data: bytes) -> RaceStatus:
    _, now_ms, start_ms, finish_ns, active_gate, last_gate_ns = _STATUS.unpack_from(data)
    return RaceStatus(now_ms / 1e3, start_ms / 1e3, finish_ns >= 0, active_gate, last_gate_ns / 1e9)


class AigpTelemetry:
    """The state since the last reset, which restarts the simulator's clock."""

    def __init__(self, gyro_signs: Vector, skipped: Counter[str]) -> None:
        self._gyro_signs = gyro_signs
        self._decoder = Telemetry(lambda stamp_s: stamp_s, skipped)
        self._imu_attitude = ImuAttitude()
        self.odometry = OdometryBuffer()
        self.imu_attitudes = OdometryBuffer()  # without position or velocity
        self.status: RaceStatus | None = None
        self.time_s = 0.0  # of the newest message
        self.gyro_radps: Vector = (0.0, 0.0, 0.0)

    @property
    def imu(self) -> deque[ImuSample]:
        return self._decoder.imu

    @property
    def has_race_started(self) -> bool:
        """The status comes at 4 Hz, so its start time is compared with the newest timestamp."""
        return self.status is not None and 0 <= self.status.start_s <= self.time_s

    def add_status(self, status: RaceStatus) -> None:
        self.status = status
        self.time_s = max(self.time_s, status.now_s)

    def add_imu(self, message: Message, is_at_rest: bool) -> None:
        if sample := self._decoder.add_imu(message, self._gyro_signs):
            self.time_s = max(self.time_s, sample.time_s)
            self.gyro_radps = sample.gyro_radps
            self.imu_attitudes.add(sample.time_s, self._imu_attitude.update(sample, is_at_rest))

    def add_odometry(self, message: Message) -> None:
        """The quaternion is mirrored in y, but rotates the message's velocity correctly."""
        self._decoder.add_odometry(message, self.gyro_radps)
        decoded = self._decoder.odometry_buffer
        if state := decoded.get_state_at(decoded.newest_s):
            x, y, z, w = state.world_from_body
            self.odometry.add(decoded.newest_s, replace(state, world_from_body=(-x, y, -z, w)))
            self.time_s = max(self.time_s, decoded.newest_s)
