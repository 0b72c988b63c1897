"""Pings, and the link's measured loss, jitter and bit rate. Callers pass `now_s`."""

import math

from holeshot.protocol import Reply
from holeshot.protocol.framing import Header
from holeshot.protocol.link import LinkStatistics

_PING_INTERVAL_S = 1.0
_DEGRADED_PING_INTERVAL_S = 0.1  # while replies are not `ok`, in case the local clock has stepped
_PONG_TIMEOUT_S = 1.0
_STATISTICS_WINDOW_S = 0.9
_JITTER_GAIN = 1 / 16  # as in RFC 3550


class LinkMonitor:
    """Measures one connection.

    Attributes:
        statistics: The figures of the last complete window of about a second, if there is one.
        is_degraded: The last reply was not `ok`.
    """

    def __init__(self, round_trip_s: float, now_s: float) -> None:
        self.statistics: LinkStatistics | None = None
        self.is_degraded = False
        self.sent_bytes = 0
        self._round_trip_s = round_trip_s
        self._ping_sent_s = now_s
        self._is_ping_pending = False
        self._ping_excess_s: float | None = None
        self._uplink_s = math.nan
        self._jitter_s = 0.0
        self._window_start_s = now_s
        self._packet_counts = (0, 0)

    def is_ping_due(self, now_s: float) -> bool:
        if self._is_ping_pending:
            return now_s > self._ping_sent_s + _PONG_TIMEOUT_S
        interval_s = _DEGRADED_PING_INTERVAL_S if self.is_degraded else _PING_INTERVAL_S
        return now_s > self._ping_sent_s + interval_s

    def create_ping(self, now_s: float) -> Header:
        """Return a ping, which keeps the bridge's clock offset current and reports the figures."""
        excess_s = None if self._is_ping_pending else self._ping_excess_s
        self._ping_sent_s = now_s
        self._is_ping_pending = True
        return {
            "type": "ping",
            "sent_s": now_s,
            "previous_excess_s": excess_s,
            "link": self.statistics,
        }

    def observe_pong(self, pong: Header, now_s: float) -> None:
        if pong.get("sent_s") == self._ping_sent_s:
            self._is_ping_pending = False
            self._ping_excess_s = now_s - self._ping_sent_s - self._round_trip_s

    def observe_reply(self, reply: Reply, uplink_s: float) -> None:
        self.is_degraded = reply.status != "ok"
        if not math.isnan(change_s := abs(uplink_s - self._uplink_s)):
            self._jitter_s += _JITTER_GAIN * (change_s - self._jitter_s)
        self._uplink_s = uplink_s

    def update_statistics(
        self, now_s: float, transport: str, encoding: str, packet_counts: tuple[int, int] | None
    ) -> None:
        """End the window if it is complete. `packet_counts` is the total sent and lost so far."""
        duration_s = now_s - self._window_start_s
        if duration_s < _STATISTICS_WINDOW_S:
            return
        loss = None
        if packet_counts:
            sent_count = packet_counts[0] - self._packet_counts[0]
            lost_count = packet_counts[1] - self._packet_counts[1]
            loss = round(min(max(lost_count / max(sent_count, 1), 0.0), 1.0), 4)
            self._packet_counts = packet_counts
        jitter_ms = round(1000 * self._jitter_s, 3)
        mbit_per_s = round(8e-6 * self.sent_bytes / duration_s, 3)
        self.statistics = LinkStatistics(transport, encoding, jitter_ms, mbit_per_s, loss)
        self._window_start_s = now_s
        self.sent_bytes = 0
