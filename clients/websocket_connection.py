"""A WebSocket connection to a bridge: one protocol message per binary WebSocket message."""

from websockets.client import ClientProtocol
from websockets.protocol import State
from websockets.uri import parse_uri

from holeshot.clients.address import Address
from holeshot.clients.connection import Buffer, Connection, decode_bridge_header
from holeshot.protocol import RefusedError
from holeshot.protocol.framing import MAX_PAYLOAD_BYTES
from holeshot.protocol.headers import WEBSOCKET_PATH
from holeshot.protocol.websocket import CLOSE, PING, PONG, WebSocketParser, build_masked_frame


class WebSocketConnection(Connection):
    def __init__(self, address: Address, timeout_s: float) -> None:
        super().__init__(address, timeout_s)
        self._parser = WebSocketParser(
            MAX_PAYLOAD_BYTES, self._handle_control_frame, decode_bridge_header
        )
        try:
            self._perform_handshake(timeout_s)
        except BaseException:
            self.close()
            raise

    def _perform_handshake(self, timeout_s: float) -> None:
        protocol = ClientProtocol(parse_uri(f"{self.address}{WEBSOCKET_PATH}"))
        request = protocol.connect()
        if self.address.token:
            request.headers["Authorization"] = f"Bearer {self.address.token}"
        protocol.send_request(request)
        self._socket.settimeout(timeout_s)
        try:
            self._socket.sendall(b"".join(protocol.data_to_send()))
            while protocol.state is State.CONNECTING and not protocol.handshake_exc:
                if not (data := self._socket.recv(4096)):
                    raise ConnectionResetError("the connection was closed")
                protocol.receive_data(data)
        except OSError as error:
            raise self._make_handshake_error(error) from None
        self._socket.setblocking(False)
        if failure := protocol.handshake_exc:
            response = getattr(failure, "response", None)
            if response and response.status_code in (401, 403, 503):
                message = bytes(response.body).decode(errors="replace").strip()
                raise RefusedError(f"{self.address}: {message}")
            raise self._make_handshake_error(failure)

    def send_packed(self, header: bytes, *payload: Buffer) -> int:
        data = payload[0] if len(payload) == 1 else b"".join(payload)
        self.unsent += build_masked_frame(header, data)
        self.flush()
        return len(header) + len(data)

    def _handle_control_frame(self, opcode: int, data: bytes) -> None:
        if opcode == PING:
            self.unsent += build_masked_frame(data, b"", PONG)
        elif opcode == CLOSE:
            self.unsent += build_masked_frame(data[:2], b"", CLOSE)
            self.flush()
