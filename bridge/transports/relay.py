"""Forwards a TLS connection's plaintext to another worker, since TLS state cannot be moved."""

import asyncio
import socket
from typing import Any

_tasks: set[asyncio.Task[None]] = set()


class _RelayEnd(asyncio.Protocol):
    """Writes what it receives to `destination`, and stops that one's reads while it is behind."""

    def __init__(
        self, destination: asyncio.Transport, original: asyncio.BaseProtocol | None
    ) -> None:
        self._destination = destination
        self._original = original

    def data_received(self, data: bytes) -> None:
        if not self._destination.is_closing():
            self._destination.write(data)

    def pause_writing(self) -> None:
        if not self._destination.is_closing():
            self._destination.pause_reading()

    def resume_writing(self) -> None:
        if not self._destination.is_closing():
            self._destination.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._destination.close()
        if self._original:
            self._original.connection_lost(exc)


def start_relay(client: asyncio.Transport) -> socket.socket:
    """Return a socket that carries the plaintext of `client` in both directions."""
    local_socket, remote_socket = socket.socketpair()
    client.pause_reading()

    async def connect() -> None:
        loop = asyncio.get_running_loop()
        worker: Any
        worker, _ = await loop.connect_accepted_socket(
            lambda: _RelayEnd(client, None), local_socket
        )
        if client.is_closing():
            worker.close()
            return
        client.set_protocol(_RelayEnd(worker, client.get_protocol()))
        client.resume_reading()

    _tasks.add(task := asyncio.create_task(connect()))
    task.add_done_callback(_tasks.discard)
    return remote_socket
