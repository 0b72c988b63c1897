"""The process's limit on open file descriptors."""

import contextlib
import socket
import sys

_RESERVED_COUNT = 16  # what a new flight with a plug-in and a recording needs, with a margin


def raise_descriptor_limit() -> None:
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):  # macOS refuses an unlimited value
            hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def check_descriptors() -> str | None:
    """Return the problem if this process cannot open `_RESERVED_COUNT` more descriptors."""
    try:
        with contextlib.ExitStack() as stack:
            for _ in range(_RESERVED_COUNT):
                stack.enter_context(socket.socket())
    except OSError as error:
        return f"the bridge has run out of file descriptors ({error.strerror}); raise `ulimit -n`"
    return None
