"""The TCP and TLS port."""

import asyncio
import contextlib
import os
import socket
import sys
import time
from typing import Any

from holeshot.bridge.auth import Caller
from holeshot.bridge.transports.message_handler import (
    MessageHandler,
    MovedHello,
    ServerContext,
    decode_client_header,
)
from holeshot.bridge.transports.relay import start_relay
from holeshot.clients.connection import set_congestion_control
from holeshot.protocol import HoleshotError, ProtocolError
from holeshot.protocol.framing import MAX_PAYLOAD_BYTES, MessageParser

MAX_CONNECTIONS = 300  # of one worker
MAX_QUEUED_MESSAGES_PER_S = 2000  # messages that are read together with their predecessor
MAX_UNREAD_BYTES = 1 << 20  # of replies; beyond it, the client has stopped reading
_LINGER_S = 1.0
_DISCARD_BUFFER = memoryview(bytearray(1 << 16))
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 11_000}


def set_socket_options(connection: Any) -> None:
    """Disable Nagle's algorithm, and detect an unreachable client within about 11 s."""
    if connection.family not in (socket.AF_INET, socket.AF_INET6):  # relayed by another worker
        return
    set_congestion_control(connection)
    with contextlib.suppress(OSError):  # it may have closed already
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class TransportWriter:
    """Writes to a transport without blocking, and drops a client that has stopped reading."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        # uvloop defers a write to the end of the loop iteration, so plain sockets bypass it.
        self._descriptor: int | None = None
        if transport.get_extra_info("ssl_object") is None and sys.platform != "win32":
            self._descriptor = transport.get_extra_info("socket").fileno()

    def send(self, data: bytes) -> None:
        transport = self._transport
        if transport.is_closing():
            return
        unread_bytes = transport.get_write_buffer_size()
        if unread_bytes > MAX_UNREAD_BYTES:
            transport.abort()
            return
        if self._descriptor is not None and not unread_bytes:
            try:  # noqa: SIM105 (contextlib.suppress is slower)
                data = data[os.write(self._descriptor, data) :]
            except OSError:  # full or broken: the transport handles both
                pass
        if data:
            transport.write(data)


class TcpConnection(asyncio.BufferedProtocol):
    """Without `caller`, the first message is authenticated."""

    def __init__(self, context: ServerContext, caller: Caller | None = None) -> None:
        self._context = context
        self._caller = caller
        self._parser = self._create_parser()
        self._queued_message_count = 0
        self._rate_limit_second = 0

    def _create_parser(self) -> MessageParser:
        return MessageParser(0, decode_client_header)

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport
        set_socket_options(transport.get_extra_info("socket"))
        self._writer = TransportWriter(transport)
        self.handler = MessageHandler(self._context, self, self._caller)
        self._context.connection_count += 1
        if self._context.connection_count > MAX_CONNECTIONS:
            self.handler.fail(f"the bridge is full: it takes {MAX_CONNECTIONS} connections")

    def enable_payloads(self) -> None:
        self._parser.max_payload_bytes = MAX_PAYLOAD_BYTES

    def get_buffer(self, sizehint: int) -> memoryview:
        return _DISCARD_BUFFER if self.handler.is_closed else self._parser.get_write_buffer()

    def buffer_updated(self, nbytes: int) -> None:
        arrived_s = time.perf_counter()
        handler = self.handler
        if handler.is_closed:
            return
        try:
            for index, (header, payload) in enumerate(self._parser.parse_messages(nbytes)):
                if index:
                    self._enforce_message_rate_limit()
                handler.handle_message(header, payload, arrived_s)
                if handler.is_closed:
                    return
        except HoleshotError as error:
            handler.fail(str(error))
        except Exception as error:  # such as MemoryError
            handler.fail(repr(error))

    def _enforce_message_rate_limit(self) -> None:
        """A flood of small messages would delay the other flights of this worker."""
        second = int(time.perf_counter())
        if second != self._rate_limit_second:
            self._rate_limit_second = second
            self._queued_message_count = 0
        self._queued_message_count += 1
        if self._queued_message_count > MAX_QUEUED_MESSAGES_PER_S:
            raise ProtocolError(
                f"over {MAX_QUEUED_MESSAGES_PER_S} messages queued up in a second; slow down"
            )

    def eof_received(self) -> bool:
        """Return True to keep a plain connection half open, so that it can carry the error."""
        buffered_bytes = self._parser.buffered_bytes
        if not buffered_bytes or self.handler.is_closed:
            return False
        self.handler.fail(f"a message was cut off after {buffered_bytes} bytes", allow_resume=True)
        return not self._context.access.tls

    def send(self, message: bytes) -> None:
        self._writer.send(message)

    def move(self, worker_index: int, moved: MovedHello) -> None:
        if self._parser.buffered_bytes:
            raise ProtocolError("a message came before the welcome; send a hello and wait")
        if self.transport.get_extra_info("ssl_object"):
            connection = start_relay(self.transport)
        else:
            original = self.transport.get_extra_info("socket")
            connection = socket.fromfd(original.fileno(), original.family, original.type)
            self.transport.abort()  # closes only this process's descriptor
        self._context.manager.supervisor.notify("move_connection", worker_index, connection, moved)

    def close_gracefully(self, *, is_error: bool = False) -> None:
        """Half-close, and discard input for `_LINGER_S`.

        Closing with unread data sends RST, and the client may then lose the error message.
        """
        loop = asyncio.get_running_loop()
        loop.call_soon(self._write_eof)
        loop.call_later(_LINGER_S, self.transport.abort)

    def _write_eof(self) -> None:
        if not self.transport.is_closing() and self.transport.can_write_eof():
            with contextlib.suppress(OSError):
                self.transport.write_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        self.handler.close(allow_resume=True)
        self._context.connection_count -= 1
        self._parser = MessageParser(0)  # frees its buffers without the garbage collector
