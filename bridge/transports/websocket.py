"""A flight over WebSocket: the same messages as over TCP, one per WebSocket message."""

import asyncio
from dataclasses import replace

from holeshot.bridge.transports.message_handler import MovedHello, decode_client_header
from holeshot.bridge.transports.tcp import TcpConnection
from holeshot.protocol.framing import MessageParser
from holeshot.protocol.websocket import CLOSE, PING, PONG, WebSocketParser, build_frame

_NORMAL_CLOSURE = (1000).to_bytes(2)
_POLICY_VIOLATION = (1008).to_bytes(2)


class WebSocketConnection(TcpConnection):
    _handshake_protocol: asyncio.BaseProtocol | None = None

    def take_transport(self, transport: asyncio.Transport) -> None:
        """Take over from the `websockets` library, which has completed the handshake."""
        self._handshake_protocol = transport.get_protocol()
        transport.set_protocol(self)
        self.connection_made(transport)
        transport.resume_reading()

    def _create_parser(self) -> MessageParser:
        return WebSocketParser(0, self._on_control_frame, decode_client_header, is_server=True)

    def send(self, message: bytes) -> None:
        self._writer.send(build_frame(message))

    def _on_control_frame(self, opcode: int, data: bytes) -> None:
        self._enforce_message_rate_limit()
        if opcode == PING:
            self._writer.send(build_frame(data, PONG))
        elif opcode == CLOSE and not self.handler.is_closed:
            self.handler.close(allow_resume=True)
            self.close_gracefully()

    def move(self, worker_index: int, moved: MovedHello) -> None:
        super().move(worker_index, replace(moved, is_websocket=True))

    def close_gracefully(self, *, is_error: bool = False) -> None:
        self._writer.send(build_frame(_POLICY_VIOLATION if is_error else _NORMAL_CLOSURE, CLOSE))
        super().close_gracefully()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._handshake_protocol:
            self._handshake_protocol.connection_lost(exc)
