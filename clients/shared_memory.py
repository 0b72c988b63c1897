"""Pixels passed between two processes of one user through a mapped file.

The writer sets the byte before a slot, and the reader clears it when it no longer uses the pixels.
"""

import contextlib
import mmap
import os
import re
import secrets
import tempfile
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from holeshot.protocol import ProtocolError
from holeshot.protocol.framing import MAX_PAYLOAD_BYTES
from holeshot.protocol.headers import SharedMemoryRef

_DIRECTORY = Path("/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir())
_NAME_PATTERN = re.compile(r"holeshot-[0-9a-f]{32}")
_ALIGNMENT_BYTES = 64
_MAX_BORROWED_SLOTS = 2  # slots that a reader uses without a copy; it copies further frames
_MAX_INLINE_ALLOCATION_BYTES = 4 << 20  # more takes a large part of a frame period
_ZEROS = memoryview(bytes(1 << 20))


@dataclass(frozen=True, slots=True)
class _Segment:
    path: Path
    mapped: mmap.mmap
    slot_bytes: int
    offsets: range


def _create_segment(slot_count: int, slot_bytes: int) -> _Segment:
    path = _DIRECTORY / f"holeshot-{secrets.token_hex(16)}"
    stride = (slot_bytes // _ALIGNMENT_BYTES + 2) * _ALIGNMENT_BYTES
    size = slot_count * stride
    path.touch(0o600, exist_ok=False)
    try:
        with path.open("r+b") as file:
            for start in range(0, size, len(_ZEROS)):  # a full disk fails here, not with SIGBUS
                file.write(_ZEROS[: size - start])
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0)
    except OSError:
        path.unlink()
        raise
    np.frombuffer(mapped, np.uint8)[:: mmap.PAGESIZE] = 0  # takes the page faults now
    return _Segment(path, mapped, slot_bytes, range(_ALIGNMENT_BYTES, size, stride))


def _remove_allocated_file(allocation: "Future[_Segment]") -> None:
    with contextlib.suppress(OSError):
        allocation.result().path.unlink()


class SharedMemoryWriter:
    """Writes images to slots. At most `window` of them may be unread at any time."""

    def __init__(self, window: int) -> None:
        self._slot_count = window + _MAX_BORROWED_SLOTS
        self._segment: _Segment | None = None
        self._name = ""
        self._allocation: Future[_Segment] | None = None
        self._created_paths: list[Path] = []

    @property
    def is_allocating(self) -> bool:
        return self._allocation is not None

    def reserve(self, slot_bytes: int, *, block: bool = True) -> bool:
        """Return whether slots of `slot_bytes` are ready. Raises OSError if memory runs out.

        Without `block`, a large allocation continues on a thread; call again to complete it.
        """
        while self._segment is None or slot_bytes > self._segment.slot_bytes:
            if allocation := self._allocation:
                if not (block or allocation.done()):
                    return False
                self._allocation = None
                self._use_segment(allocation.result())
            elif block or self._slot_count * slot_bytes <= _MAX_INLINE_ALLOCATION_BYTES:
                self._use_segment(_create_segment(self._slot_count, slot_bytes))
            else:
                executor = ThreadPoolExecutor(1)
                self._allocation = executor.submit(_create_segment, self._slot_count, slot_bytes)
                executor.shutdown(wait=False)
        return True

    def _use_segment(self, segment: _Segment) -> None:
        self._segment = segment
        self._name = segment.path.name
        self._created_paths.append(segment.path)

    def write_image(self, image: np.ndarray, buffers: Sequence[memoryview] = ()) -> SharedMemoryRef:
        """Copy `image`, followed by `buffers`, to a free slot."""
        size = image.nbytes + sum(map(len, buffers))
        self.reserve(size)
        assert self._segment
        mapped = self._segment.mapped
        for offset in self._segment.offsets:
            if not mapped[offset - 1]:
                mapped[offset - 1] = 1
                np.ndarray(image.shape, np.uint8, mapped, offset)[...] = image
                start = offset + image.nbytes
                for buffer in buffers:
                    mapped[start : start + len(buffer)] = buffer
                    start += len(buffer)
                return SharedMemoryRef(self._name, offset, size)
        raise ProtocolError(f"no free shared-memory slot: the reader holds all {self._slot_count}")

    def close(self) -> None:
        self._segment = None
        if self._allocation:
            self._allocation.add_done_callback(_remove_allocated_file)
            self._allocation = None
        while self._created_paths:
            with contextlib.suppress(OSError):
                self._created_paths.pop().unlink()


class SharedMemoryReader:
    def __init__(self) -> None:
        self._name: str | None = None
        self._borrowed: dict[int, weakref.ref[np.ndarray]] = {}

    def read_bytes(self, reference: SharedMemoryRef) -> np.ndarray:
        """Return bytes that are not overwritten while the array, or any view of it, is alive."""
        if reference.name != self._name:
            self._map_file(reference.name)
        mapped = self._mapped
        borrowed = self._borrowed
        offset = reference.offset
        if not (
            0 < offset <= len(mapped) - reference.size and 0 < reference.size <= MAX_PAYLOAD_BYTES
        ):
            raise ProtocolError("a frame lies outside its shared memory")
        pixels: np.ndarray = np.ndarray(reference.size, np.uint8, mapped, offset)

        def release_slot(_: object) -> None:
            borrowed.pop(offset, None)
            mapped[offset - 1] = 0

        if len(borrowed) < _MAX_BORROWED_SLOTS:
            borrowed[offset] = weakref.ref(pixels, release_slot)
            return pixels
        pixels = pixels.copy()
        release_slot(None)
        return pixels

    def _map_file(self, name: str) -> None:
        path = _DIRECTORY / name
        if not _NAME_PATTERN.fullmatch(name) or path.is_symlink() or not path.is_file():
            raise ProtocolError("there is no such shared memory on the bridge's host; use tcp://")
        # Another user could truncate the mapped file, which raises SIGBUS here.
        if hasattr(os, "getuid") and path.lstat().st_uid != os.getuid():
            raise ProtocolError("shm:// needs client and bridge to run as one user; use tcp://")
        try:
            with path.open("r+b") as file:
                self._mapped = mmap.mmap(file.fileno(), 0)
        except (OSError, ValueError) as error:
            raise ProtocolError(f"shared memory cannot be mapped: {error}") from None
        self._name = name
        self._borrowed = {}
        with contextlib.suppress(OSError):  # so that a killed process leaves no file
            path.unlink()
