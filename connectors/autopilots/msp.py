"""Betaflight's MultiWii Serial Protocol (MSP), version 2."""

import math
import struct
import time
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum

from fastcrc import crc8

from holeshot.connectors.common.ports import Port
from holeshot.connectors.common.workers import wait_for_ports
from holeshot.protocol import LinkError

_HEADER = struct.Struct("<2scBHH")  # $X, direction, flags, command, size
_MAX_PAYLOAD_BYTES = 1024
_MAX_IN_FLIGHT = 3  # Betaflight serves one request per tick; more would queue and become stale
_RESPONSE_TIMEOUT_S = 0.1


class Command(IntEnum):
    FC_VARIANT = 2
    FC_VERSION = 3
    BOARD_INFO = 4
    MODE_RANGES = 34
    FEATURE_CONFIG = 36
    RX_CONFIG = 44
    RX_MAP = 64
    FAILSAFE_CONFIG = 75
    RXFAIL_CONFIG = 77
    RC = 105
    ATTITUDE = 108
    RC_TUNING = 111
    BOXIDS = 119
    RC_DEADBAND = 125
    STATUS_EX = 150
    SET_RAW_RC = 200
    CLI_SETTING = 0x3010


def encode_request(command: int, payload: bytes = b"") -> bytes:
    message = _HEADER.pack(b"$X", b"<", 0, command, len(payload)) + payload
    return message + bytes([crc8.dvb_s2(message[3:])])


class MspLink:
    def __init__(self, port: Port, skipped: Counter[str]) -> None:
        self.port = port
        self._skipped = skipped
        self._buffer = bytearray()
        self._pending: dict[int, bytes] = {}  # the newest payload of each command, in request order
        self._in_flight_count = 0
        self._sent_s = -math.inf

    def queue_request(self, command: Command, payload: bytes, now_s: float) -> None:
        self._pending[command] = payload
        self.flush(now_s)

    def flush(self, now_s: float) -> None:
        if now_s - self._sent_s > _RESPONSE_TIMEOUT_S:
            self._in_flight_count = 0
        while self._pending and self._in_flight_count < _MAX_IN_FLIGHT:
            command = next(iter(self._pending))
            self.port.write(encode_request(command, self._pending.pop(command)))
            self._in_flight_count = self._in_flight_count + 1
            self._sent_s = now_s

    def receive(self) -> Iterator[tuple[int, bytes | None]]:
        """Yield each response's command and payload. The payload of an error response is None."""
        buffer = self._buffer
        buffer += self.port.read()
        while True:
            start = buffer.find(b"$X")
            del buffer[: start if start >= 0 else -1]
            if len(buffer) < _HEADER.size:
                return
            _, direction, _, command, size = _HEADER.unpack_from(buffer)
            end = _HEADER.size + size
            is_plausible = direction in b">!" and size <= _MAX_PAYLOAD_BYTES
            if is_plausible and len(buffer) <= end:
                return
            if is_plausible and crc8.dvb_s2(bytes(buffer[3:end])) == buffer[end]:
                payload = bytes(buffer[_HEADER.size : end])
                del buffer[: end + 1]
                self._in_flight_count = max(self._in_flight_count - 1, 0)
                yield command, payload if direction == b">" else None
            else:
                self._skipped["damaged MSP messages"] += 1
                del buffer[:2]

    def request(
        self, command: Command, payload: bytes = b"", timeout_s: float = 2.0
    ) -> bytes | None:
        """Block until the response arrives. Do not call this in flight."""
        next_request_s = time.perf_counter()
        deadline_s = next_request_s + timeout_s
        while (now_s := time.perf_counter()) < deadline_s:
            if now_s >= next_request_s:
                next_request_s = now_s + 0.5
                self.port.write(encode_request(command, payload))
            for response_command, response in self.receive():
                # A retried request may get a second response. A setting's starts with its name.
                if response_command == command and (
                    response is None or response.startswith(payload.rstrip(b"\0"))
                ):
                    return response
            wait_for_ports([self.port])
        raise LinkError(
            f"no response to MSP_{command.name} on {self.port.name}; check the power and the "
            "baud rate, and turn MSP on for this port in Betaflight's Ports tab"
        )
