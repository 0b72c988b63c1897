"""What MAVLink firmware does not report: whether it receives holeshot, and its hover throttle."""

import math

from holeshot.connectors.common.mavlink import MavlinkLink, Message
from holeshot.connectors.common.state_buffer import get_cos_tilt
from holeshot.protocol import Odometry

_PROBE_INTERVAL_S = 0.03
_MAX_STEADY_CLIMB_MPS = 0.3
_MIN_STEADY_COS_TILT = 0.985  # 10 degrees
_MIN_HOVER_SAMPLES = 10
_MAX_HOVER_SAMPLES = 60  # the time constant of the mean, in samples


class UplinkMonitor:
    """Sends TIMESYNC requests, which the firmware echoes.

    Both firmwares resume following setpoints after a gap, and neither reliably reports a short one.
    """

    def __init__(self, link: MavlinkLink) -> None:
        self._link = link
        self._sent_s = -math.inf
        self.confirmed_s = -math.inf  # when the newest echoed request was sent

    def send_probe_if_due(self, now_s: float) -> None:
        if now_s - self._sent_s >= _PROBE_INTERVAL_S:
            self._sent_s = now_s
            self._link.mav.timesync_send(0, round(now_s * 1e9))

    def handle_timesync(self, message: Message) -> None:
        sent_s = message.ts1 / 1e9
        is_own_echo = message.tc1 != 0 and -1e-6 <= self._sent_s - sent_s < 1.0
        if is_own_echo:
            self.confirmed_s = max(self.confirmed_s, sent_s)


class HoverThrottleEstimator:
    """Averages the firmware's own throttle while the pilot flies level at a constant height.

    The hover parameter is only a first guess: PX4 never updates it, and payloads vary.
    """

    def __init__(self) -> None:
        self._mean = 0.0
        self._sample_count = 0

    def add_sample(self, throttle: float, state: Odometry | None) -> float | None:
        """Return the estimate, or None if this sample is unusable or there are too few."""
        if state is None or not 0.1 <= throttle <= 0.9:
            return None
        is_level = get_cos_tilt(state) > _MIN_STEADY_COS_TILT
        if not (is_level and abs(state.velocity_mps[2]) < _MAX_STEADY_CLIMB_MPS):
            return None
        self._sample_count = min(self._sample_count + 1, _MAX_HOVER_SAMPLES)
        self._mean += (throttle - self._mean) / self._sample_count
        return self._mean if self._sample_count >= _MIN_HOVER_SAMPLES else None
