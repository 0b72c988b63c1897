"""Resource use of a bridge, over all of its processes."""

import contextlib

import psutil


def get_memory_mb(bridge):
    """Return the proportional set size, which counts shared libraries once."""
    total_bytes = 0
    for process in bridge.list_processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_full_info().pss
    return total_bytes / 1e6
