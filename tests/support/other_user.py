"""Sockets that belong to another OS user, which needs root."""

import contextlib
import os
import socket
import sys

import pytest

requires_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux to change user"
)


@contextlib.contextmanager
def connect_as_user(user_id):
    """Give every socket that connects inside the block to `user_id`, as if that user made it."""

    def connect_with_owner(self, address):
        os.fchown(self.fileno(), user_id, user_id)
        socket.SocketType.connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", connect_with_owner)
        yield
