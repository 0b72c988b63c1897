"""Estimate the offset between a sender's clock and the local clock from message timestamps."""

import math

CRYSTAL_DRIFT = 2e-4  # s/s: twice the difference between two ordinary crystals
_RESTART_S = 1.0  # a timestamp this far behind its predecessor means that the sender restarted
_STOPPED_MESSAGE_COUNT = 3  # consecutive equal timestamps that mean a stopped clock
_MIN_STEP_S = 0.25
_STEP_WINDOW_S = 0.25
_STEP_WINDOW_COUNT = 3
_STEP_TOLERANCE_S = 0.01


class ClockOffsetEstimator:
    """Tracks the minimum of arrival time minus send time, which is the offset plus minimum delay.

    The estimate falls at once and rises by at most `max_drift` seconds per second, so congestion
    counts as delay. A sender's clock that restarts, stops or loses time resets the estimate.
    """

    def __init__(self, max_drift: float = CRYSTAL_DRIFT) -> None:
        self._max_drift = max_drift
        self._offset_s = math.inf
        self._sent_s = -math.inf
        self._arrived_s = 0.0
        self._equal_timestamp_count = 1
        self._stopped_s = 0.0  # spent at one timestamp, and not yet added to the offset
        self._ping_difference_s: float | None = None
        self._has_round_trips = False
        self._window_end_s = 0.0
        self._window_minima_s: list[float] = []

    def get_excess_delay_s(
        self, sent_s: float, arrived_s: float, *, backlog: bool = False
    ) -> float:
        """Update the estimate, and return this message's delay above the minimum delay.

        Args:
            sent_s: The message's timestamp on the sender's clock.
            arrived_s: Its arrival on the local clock.
            backlog: The message waited in a local queue, so its delay cannot raise the estimate.
        """
        difference_s = arrived_s - sent_s
        is_equal = sent_s == self._sent_s
        self._equal_timestamp_count = self._equal_timestamp_count + 1 if is_equal else 1
        if sent_s < self._sent_s - _RESTART_S:
            self._offset_s = difference_s
        elif not backlog:
            elapsed_s = arrived_s - self._arrived_s
            self._offset_s += self._max_drift * elapsed_s
            self._stopped_s = self._stopped_s + elapsed_s if is_equal else 0.0
            if self._equal_timestamp_count >= _STOPPED_MESSAGE_COUNT:
                self._offset_s += self._stopped_s
                self._stopped_s = 0.0
            if difference_s - self._offset_s > _MIN_STEP_S and not self._has_round_trips:
                self._detect_step(difference_s, arrived_s)
            elif self._window_minima_s:
                self._window_minima_s.clear()
        if difference_s < self._offset_s:
            self._offset_s = difference_s
        self._sent_s = sent_s
        self._arrived_s = arrived_s
        return difference_s - self._offset_s

    def to_local_s(self, sent_s: float, arrived_s: float, *, backlog: bool = False) -> float:
        """Update the estimate, and return `sent_s` on the local clock, for a minimum delay of 0."""
        return arrived_s - self.get_excess_delay_s(sent_s, arrived_s, backlog=backlog)

    def observe_ping(
        self, sent_s: float, arrived_s: float, previous_excess_s: float | None = None
    ) -> None:
        """Update the estimate from a ping.

        Args:
            sent_s: The ping's timestamp on the sender's clock.
            arrived_s: Its arrival on the local clock.
            previous_excess_s: The previous ping's round trip minus the minimum round trip, as the
                sender measured it. It bounds that ping's delay, which distinguishes a clock step
                of any size from congestion.
        """
        if previous_excess_s is not None and self._ping_difference_s is not None:
            self._has_round_trips = True
            min_offset_s = self._ping_difference_s - max(previous_excess_s, 0.0)
            self._offset_s = max(self._offset_s, min_offset_s)
        self._ping_difference_s = arrived_s - sent_s
        self.get_excess_delay_s(sent_s, arrived_s)

    def _detect_step(self, difference_s: float, arrived_s: float) -> None:
        """Treat a large delay whose minimum stays constant as a clock step: queues vary more."""
        minima_s = self._window_minima_s
        if minima_s and arrived_s < self._window_end_s:
            minima_s[-1] = min(minima_s[-1], difference_s)
            return
        del minima_s[:-_STEP_WINDOW_COUNT]
        if (
            len(minima_s) == _STEP_WINDOW_COUNT
            and max(minima_s) - min(minima_s) < _STEP_TOLERANCE_S
        ):
            self._offset_s = min(minima_s)
        minima_s.append(difference_s)
        self._window_end_s = arrived_s + _STEP_WINDOW_S
