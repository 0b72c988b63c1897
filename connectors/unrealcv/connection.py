"""UnrealCV's request and response protocol over TCP."""

import struct

import numpy as np

from holeshot.connectors.common.ports import connect_tcp
from holeshot.protocol import InputError, LinkError
from holeshot.protocol.framing import MAX_PAYLOAD_BYTES

PORT = 9000
_PREFIX = struct.Struct("<II")
_MAGIC = 0x9E2B83C1
_TIMEOUT_S = 30.0


class UnrealCvConnection:
    def __init__(self, address: str) -> None:
        self.address = address
        self._next_id = 0
        self._socket = connect_tcp(
            address, PORT, "UnrealCV", "start the game with its UnrealCV plug-in"
        )
        try:
            has_banner = self._receive()[:9] == b"connected"
        except LinkError:
            has_banner = False
        if not has_banner:
            self.close()
            raise LinkError(
                f"{address} sent no UnrealCV banner; its port is {PORT}, and it accepts one "
                "client at a time"
            )
        self._socket.settimeout(_TIMEOUT_S)

    def send_commands(self, *commands: str) -> list[memoryview]:
        """Send the commands in one write, so that they run in one game tick."""
        first_id = self._next_id
        self._next_id += len(commands)
        texts = [f"{first_id + index}:{command}".encode() for index, command in enumerate(commands)]
        try:
            self._socket.sendall(b"".join(_PREFIX.pack(_MAGIC, len(t)) + t for t in texts))
        except OSError as error:
            raise self._make_link_error(error) from None
        responses = []
        for request_id in range(first_id, self._next_id):
            response = self._receive()
            prefix = b"%d:" % request_id
            if response[: len(prefix)] != prefix:
                raise self._make_link_error("a response has the wrong request id")
            responses.append(response[len(prefix) :])
        return responses

    def read_numbers(self, command: str, count: int) -> list[float]:
        response = bytes(self.send_commands(command)[0][:200])
        try:
            if len(values := [float(field) for field in response.split()]) == count:
                return values
        except ValueError:
            pass
        raise InputError(
            f"UnrealCV at {self.address} answers `{command}` with "
            f"{response.decode(errors='replace')!r}; check --camera-id"
        )

    def _receive(self) -> memoryview:
        magic, size = _PREFIX.unpack(self._read(_PREFIX.size))
        if magic != _MAGIC or size > MAX_PAYLOAD_BYTES:
            raise self._make_link_error("it sent bytes that are not UnrealCV's")
        return self._read(size)

    def _read(self, size: int) -> memoryview:
        data = np.empty(size, np.uint8).data
        filled = 0
        try:
            while filled < size:
                if not (count := self._socket.recv_into(data[filled:])):
                    raise ConnectionResetError("it closed the connection")
                filled += count
        except OSError as error:
            raise self._make_link_error(error) from None
        return data

    def _make_link_error(self, cause: object) -> LinkError:
        return LinkError(f"lost UnrealCV at {self.address} ({cause}); did the game stop?")

    def close(self) -> None:
        self._socket.close()
