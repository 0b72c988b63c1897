"""Logs each module that numba has to compile, so that a first run is not silent.

numba calls `register_listener` through the `numba_extensions` entry point, in every process.
"""

import logging

from numba.core import event

_logger = logging.getLogger("holeshot.compile")


class _CompileListener(event.Listener):
    """numba broadcasts these events only for functions that are not in its disk cache."""

    def __init__(self) -> None:
        self._depth = 0
        self._reported_modules: set[str] = set()

    def on_start(self, event: event.Event) -> None:
        module = event.data["dispatcher"].py_func.__module__ or ""
        if (
            not self._depth
            and module.startswith("holeshot.")
            and module not in self._reported_modules
        ):
            self._reported_modules.add(module)
            _logger.warning("compiling %s (first run only)", module.removeprefix("holeshot."))
        self._depth += 1

    def on_end(self, event: event.Event) -> None:
        self._depth = max(self._depth - 1, 0)  # another listener may have aborted the start


def register_listener() -> None:
    event.register("numba:compile", _CompileListener())
