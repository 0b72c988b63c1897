"""Playback of action chunks by capture time, shared by the bridge and the client."""

from holeshot.protocol.messages import Control

MAX_CHUNK_AGE_S = 0.5  # from the capture of the frame that a chunk was computed from
MAX_CHUNK_LENGTH = 128


def truncate_chunk(controls: tuple[Control, ...], fps: float) -> tuple[Control, ...]:
    return controls[: min(int(MAX_CHUNK_AGE_S * fps) + 1, MAX_CHUNK_LENGTH)]


class ChunkPlayer:
    """Holds the newest chunk: one control per frame period, from the capture of its frame.

    A frame has two capture times: `captured_s` on the vehicle's clock, which selects the control,
    and `local_s` on the caller's clock, which limits the age. `local_s` also selects the control
    if the vehicle's clock stands still or was reset.
    """

    def __init__(self, fps: float) -> None:
        self.controls: tuple[Control, ...] = ()
        self._fps = fps
        self._captured_s = 0.0
        self._local_s = 0.0

    def store_chunk(self, controls: tuple[Control, ...], captured_s: float, local_s: float) -> None:
        self.controls = truncate_chunk(controls, self._fps)
        self._captured_s = captured_s
        self._local_s = local_s

    def clear(self) -> None:
        self.controls = ()

    def get_remaining_controls(self, captured_s: float, local_s: float) -> tuple[Control, ...]:
        """Return a later frame's control and those after it, or () if the chunk has ended."""
        age_s = local_s - self._local_s
        if not self.controls or age_s > MAX_CHUNK_AGE_S:
            return ()
        elapsed_s = captured_s - self._captured_s if captured_s > self._captured_s else age_s
        index = round(min(max(elapsed_s, 0), 2 * MAX_CHUNK_AGE_S) * self._fps)
        return self.controls[index : index + int((MAX_CHUNK_AGE_S - age_s) * self._fps) + 1]
