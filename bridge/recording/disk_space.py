"""The free space that recordings leave on their disk."""

import shutil
from dataclasses import dataclass
from pathlib import Path

DEFAULT_RESERVE_BYTES = 2_000_000_000
_SMALL_DISK_FRACTION = 0.1  # the default reserve takes at most this share of a disk


@dataclass(frozen=True, slots=True)
class DiskSpace:
    free_bytes: int
    reserve_bytes: int

    @property
    def problem(self) -> str | None:
        """Why nothing more may be recorded, or None."""
        if self.free_bytes > self.reserve_bytes:
            return None
        return (
            f"the disk has {self.free_bytes / 1e9:.2f} GB free and its reserve is "
            f"{self.reserve_bytes / 1e9:.2f} GB (--reserve-gb)"
        )


def measure_disk_space(directory: Path, reserve_bytes: int | None) -> DiskSpace:
    """Measure the disk of `directory`, which need not exist. None takes the default reserve."""
    directory = directory.absolute()
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    usage = shutil.disk_usage(existing)
    if reserve_bytes is None:
        reserve_bytes = min(DEFAULT_RESERVE_BYTES, int(usage.total * _SMALL_DISK_FRACTION))
    return DiskSpace(usage.free, reserve_bytes)
