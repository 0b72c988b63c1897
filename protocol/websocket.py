"""WebSocket frames (RFC 6455) after the handshake, parsed and unmasked in place.

A general library copies a message several times; for pixels that costs more than all the rest.
"""

import os
import struct
from collections.abc import Callable

import numpy as np

from holeshot.protocol.errors import ProtocolError
from holeshot.protocol.framing import (
    MAX_HEADER_BYTES,
    HeaderDecoder,
    Message,
    MessageParser,
    decode_map,
    unpack_message,
)

CONTINUATION = 0
TEXT = 1
BINARY = 2
CLOSE = 8
PING = 9
PONG = 10
_FINAL = 0x80
_MASKED = 0x80
_MAX_CONTROL_BYTES = 125
_LONG_LENGTHS = {126: struct.Struct(">H"), 127: struct.Struct(">Q")}


def build_frame_header(size: int, opcode: int = BINARY, masked: bool = False) -> bytes:
    length_code = size if size < 126 else 126 if size < 1 << 16 else 127
    extended_length = _LONG_LENGTHS[length_code].pack(size) if length_code >= 126 else b""
    return bytes((_FINAL | opcode, length_code | _MASKED * masked)) + extended_length


def build_frame(data: bytes, opcode: int = BINARY) -> bytes:
    """Return a server's frame, which is not masked."""
    return build_frame_header(len(data), opcode) + data


def build_masked_frame(
    start: bytes, rest: bytes | memoryview, opcode: int = BINARY
) -> list[memoryview]:
    """Return the buffers of a client's frame that carries `start + rest`, copying `rest` once."""
    key = os.urandom(4)
    frame_header = build_frame_header(len(start) + len(rest), opcode, masked=True) + key
    parts = [memoryview(frame_header + _mask_bytes(start, key))]
    if rest:
        key_offset = len(start) % 4
        parts.append(np.empty(len(rest), np.uint8).data)
        _apply_mask(memoryview(rest), key[key_offset:] + key[:key_offset], parts[1])
    return parts


def _mask_bytes(data: bytes | memoryview, key: bytes) -> bytes:
    size = len(data)
    return (int.from_bytes(data) ^ int.from_bytes((key * (size // 4 + 1))[:size])).to_bytes(size)


def _apply_mask(source: memoryview, key: bytes, target: memoryview) -> None:
    word_count = len(source) // 4
    if word_count:
        word = np.frombuffer(key, np.uint32)[0]
        np.bitwise_xor(
            np.frombuffer(source, np.uint32, word_count),
            word,
            np.frombuffer(target, np.uint32, word_count),
        )
    target[4 * word_count :] = _mask_bytes(source[4 * word_count :], key)


class WebSocketParser(MessageParser):
    """`on_control` is called with the opcode and data of each close, ping and pong."""

    def __init__(
        self,
        max_payload_bytes: int,
        on_control: Callable[[int, bytes], None],
        decode: HeaderDecoder = decode_map,
        *,
        is_server: bool = False,
    ) -> None:
        super().__init__(max_payload_bytes, decode)
        self._is_server = is_server
        self._on_control = on_control
        self._fragments: bytearray | None = None

    def _find_extent(self, view: memoryview, start: int, stop: int) -> tuple[int, int] | None:
        if stop - start < 2:
            return None
        size = view[start + 1] & 0x7F
        extended_length = _LONG_LENGTHS.get(size)
        key_bytes = 4 if view[start + 1] & _MASKED else 0
        if bool(key_bytes) != self._is_server:
            raise ProtocolError(
                "a client's WebSocket frames must be masked, and a server's must not"
            )
        payload_start = start + 2 + (extended_length.size if extended_length else 0) + key_bytes
        if payload_start > stop:
            return None
        if extended_length:
            size = extended_length.unpack_from(view, start + 2)[0]
        is_control = view[start] & 0x0F >= CLOSE
        limit = _MAX_CONTROL_BYTES if is_control else 8 + MAX_HEADER_BYTES + self.max_payload_bytes
        if (total := size + (0 if is_control else len(self._fragments or b""))) > limit:
            raise ProtocolError(f"a message of {total} bytes is over the limit of {limit}")
        return payload_start, payload_start + size

    def _decode_message(
        self, view: memoryview, start: int, payload_start: int, end: int
    ) -> Message | None:
        opcode = view[start] & 0x7F
        is_final = view[start] & _FINAL
        data = view[payload_start:end]
        if view[start + 1] & _MASKED:
            _apply_mask(data, bytes(view[payload_start - 4 : payload_start]), data)
        if opcode in (CLOSE, PING, PONG) and is_final:
            self._on_control(opcode, bytes(data))
            return None
        if opcode != (BINARY if self._fragments is None else CONTINUATION):
            raise ProtocolError("WebSocket messages must be binary, uncompressed and in order")
        if self._fragments is None and is_final:
            return unpack_message(data, self._decode)
        self._fragments = self._fragments or bytearray()  # browsers fragment large messages
        self._fragments += data
        if not is_final:
            return None
        message = self._fragments
        self._fragments = None
        return unpack_message(message, self._decode)
