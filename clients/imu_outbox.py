"""IMU samples that the bridge has not confirmed."""

import itertools
from collections import deque
from collections.abc import Sequence

from holeshot.protocol import ImuSample
from holeshot.protocol.headers import MAX_IMU_SAMPLES


class ImuOutbox:
    """Numbers a flight's samples, so that they can be repeated and the bridge can drop repeats."""

    def __init__(self) -> None:
        self.samples: deque[ImuSample] = deque(maxlen=MAX_IMU_SAMPLES)
        self.total_count = 0
        self._sent_count = 0

    def add_samples(self, samples: Sequence[ImuSample]) -> None:
        self.samples += samples
        self.total_count += len(samples)

    def take_unsent(self) -> tuple[int, list[ImuSample]]:
        """Return the index of the first unsent sample, and the samples from there on."""
        oldest_index = self.total_count - len(self.samples)
        start_index = max(self._sent_count, oldest_index)
        self._sent_count = self.total_count
        return start_index, list(itertools.islice(self.samples, start_index - oldest_index, None))

    def confirm(self, received_count: int) -> None:
        """Discard the flight's first `received_count` samples."""
        while self.samples and self.total_count - len(self.samples) < received_count:
            self.samples.popleft()

    def rewind(self) -> None:
        """Mark every unconfirmed sample as unsent."""
        self._sent_count = 0
