"""A msgpack-rpc client for AirSim. Responses may arrive in any order."""

import itertools
import select
import time
from typing import Any

import msgpack

from holeshot.connectors.common.ports import connect_tcp
from holeshot.protocol import HoleshotError, LinkError
from holeshot.protocol.framing import MAX_PAYLOAD_BYTES

PORT = 41451
_TIMEOUT_S = 30.0  # loading a level can take this long
_MAX_DEPTH_PIXELS = 1920 * 1200  # a depth image is a msgpack array
_CANCEL_TIMEOUT_S = 1.0
_NNG_HEADER = b"\0SP\0"  # sent on connection by Project AirSim's sockets
_CONNECTION_HINT = "start the simulator, and press Play (Project AirSim is not supported)"


class RpcError(HoleshotError):
    """AirSim returned an error for a call."""


class RpcClient:
    """One connection, for one thread at a time."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._socket = connect_tcp(address, PORT, "AirSim", _CONNECTION_HINT)
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=MAX_PAYLOAD_BYTES,
            max_array_len=_MAX_DEPTH_PIXELS,
            unicode_errors="replace",
        )
        self._buffer = memoryview(bytearray(1 << 20))
        self._ids = itertools.count()
        self._responses: dict[int, tuple[Any, Any] | None] = {}  # None while it is awaited
        self._move_ids: set[int] = set()  # of the moves without a response
        self._move_error: str | None = None
        try:
            self.call("ping")
        except HoleshotError:
            self.close()
            if self._buffer[: len(_NNG_HEADER)] == _NNG_HEADER:
                raise LinkError(
                    f"{address} is an NNG socket, such as Project AirSim's on ports 8989 and 8990. "
                    "That protocol is not supported; use AirSim, Colosseum or Cosys-AirSim"
                ) from None
            raise LinkError(
                f"{address} does not answer as AirSim; its API is on port {PORT}"
            ) from None
        self._socket.settimeout(_TIMEOUT_S)

    def call(self, method: str, *arguments: Any) -> Any:
        return self.wait_for_result(self.send_request(method, *arguments))

    def send_request(self, method: str, *arguments: Any) -> int:
        call_id = self._send_message(method, arguments)
        self._responses[call_id] = None
        return call_id

    def wait_for_result(self, call_id: int) -> Any:
        while (response := self._responses[call_id]) is None:
            self._read_responses()
        del self._responses[call_id]
        if response[0] is not None:
            raise RpcError(f"AirSim at {self.address} returned an error: {str(response[0])[:300]}")
        return response[1]

    def send_move(self, method: str, *arguments: Any) -> None:
        """Send a move, and wait until it has cancelled the previous one.

        A move responds only when it ends. AirSim loses the cancellation if a third move arrives
        while the second waits for the first, and each such move then holds a server thread.

        Raises:
            RpcError: If this or an earlier move has failed.
        """
        self._move_ids.add(move_id := self._send_message(method, arguments))
        deadline_s = time.perf_counter() + _CANCEL_TIMEOUT_S
        while self._move_ids - {move_id}:
            if select.select([self._socket], (), (), max(deadline_s - time.perf_counter(), 0))[0]:
                self._read_responses()
            else:
                self._move_ids &= {move_id}
        if self._move_error:
            raise RpcError(f"AirSim at {self.address} refuses {method}: {self._move_error}")

    def _send_message(self, method: str, arguments: tuple[Any, ...]) -> int:
        call_id = next(self._ids) & 0xFFFFFFFF
        try:
            self._socket.sendall(msgpack.packb((0, call_id, method, arguments)))
        except OSError as error:
            raise self._make_link_error(error) from None
        return call_id

    def _read_responses(self) -> None:
        try:
            if not (count := self._socket.recv_into(self._buffer)):
                raise ConnectionResetError("it closed the connection")
            self._unpacker.feed(self._buffer[:count])
            for _, call_id, error, result in self._unpacker:
                if call_id in self._responses:
                    self._responses[call_id] = error, result
                else:
                    self._move_ids.discard(call_id)
                    if error is not None:
                        self._move_error = str(error)[:300]
        except (OSError, ValueError, TypeError, msgpack.UnpackException) as error:
            raise self._make_link_error(error) from None

    def _make_link_error(self, error: Exception) -> LinkError:
        return LinkError(f"lost AirSim at {self.address} ({error}); did the simulator stop?")

    def close(self) -> None:
        self._socket.close()
