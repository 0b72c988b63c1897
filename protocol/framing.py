"""Two little-endian u32 (header length, payload length), a msgpack map, then the payload."""

import dataclasses
import struct
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np

from holeshot.protocol.codec import parse_dataclass, to_builtins
from holeshot.protocol.errors import InputError, ProtocolError

MAX_HEADER_BYTES = 256 << 10
MAX_PAYLOAD_BYTES = 64 << 20
MAX_MESSAGE_BYTES = 8 + MAX_HEADER_BYTES + MAX_PAYLOAD_BYTES

Header = dict[str, Any]
HeaderDecoder = Callable[[memoryview], Any]
Message = tuple[Any, memoryview]  # what the HeaderDecoder returned, and the payload
T = TypeVar("T")

_PREFIX = struct.Struct("<II")
_SLACK_BYTES = 4096
_MIN_FREE_BYTES = 16  # enough for the length prefix of the next message
_FOREIGN_PROTOCOL_PREFIXES = {
    b"GET ": "HTTP; WebSocket and the page are on the bridge's other port (7461 by default)",
    b"HTTP": "HTTP; use ws:// with this port, or the bridge's TCP port (7460 by default)",
    b"\x16\x03": "TLS; this port is plain, so use tcp://",
}


class _TypedHeader(msgspec.Struct):
    type: str


_decode_type = msgspec.msgpack.Decoder(_TypedHeader).decode
_encode = msgspec.msgpack.Encoder(enc_hook=to_builtins).encode


def pack_header(header: Header, payload_bytes: int = 0) -> bytes:
    """Return a message's prefix and header. The caller sends the payload next, without a copy."""
    return pack_frame_header(_convert_dataclasses(header), payload_bytes)


def pack_frame_header(header: Header, payload_bytes: int = 0) -> bytes:
    """A faster `pack_header`, for a header whose dataclasses have no None or renamed field."""
    encoded = _encode(header)
    return _PREFIX.pack(len(encoded), payload_bytes) + encoded


def _convert_dataclasses(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = to_builtins(value)
    if isinstance(value, dict):
        return {key: _convert_dataclasses(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_dataclasses(item) for item in value]
    return value


def decode_map(view: memoryview) -> Header:
    """Decode a header into built-in types. Raises ProtocolError."""
    try:
        header = msgspec.msgpack.decode(view)
    except RecursionError:
        raise ProtocolError("a header is nested too deeply") from None
    except (msgspec.DecodeError, ValueError, TypeError) as error:
        raise ProtocolError(f"a header is not valid msgpack: {error}") from None
    if type(header) is not dict or type(header.get("type")) is not str:
        raise ProtocolError("a header must be a msgpack map with a text key `type`")
    return header


def create_header_decoder(dataclasses_by_type: Mapping[str, type]) -> HeaderDecoder:
    """Return a decoder that gives validated dataclasses for these types, and maps for others."""
    decoders: dict[str, HeaderDecoder] = {
        name: msgspec.msgpack.Decoder(data_type).decode
        for name, data_type in dataclasses_by_type.items()
    }

    def decode(view: memoryview) -> Any:
        try:
            if decode_dataclass := decoders.get(_decode_type(view).type):
                return decode_dataclass(view)
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
        # `parse_dataclass` also accepts a whole float as an integer, and its errors name the value.
        header = decode_map(view)
        if data_type := dataclasses_by_type.get(header["type"]):
            return decode_header(data_type, header)
        return header

    return decode


def decode_header(header_type: type[T], header: Header) -> T:
    """Validate a decoded map as `header_type`. Raises ProtocolError."""
    try:
        return parse_dataclass(header_type, header, header["type"])
    except InputError as error:
        raise ProtocolError(str(error)) from None


def unpack_message(
    data: bytes | bytearray | memoryview, decode: HeaderDecoder = decode_map
) -> Message:
    """Decode one complete message, such as the content of a WebSocket message."""
    view = memoryview(data)
    if len(view) < _PREFIX.size:
        raise ProtocolError(f"a message of {len(view)} bytes is cut off")
    payload_start, end = _read_extent(view, 0, MAX_PAYLOAD_BYTES)
    if end != len(view):
        raise ProtocolError(f"a message says it has {end} bytes but has {len(view)}")
    return decode(view[_PREFIX.size : payload_start]), view[payload_start:]


def _read_extent(view: memoryview, start: int, max_payload_bytes: int) -> tuple[int, int]:
    """Return the start and end offsets of the payload of the message at `start`."""
    header_bytes, payload_bytes = _PREFIX.unpack_from(view, start)
    if header_bytes > MAX_HEADER_BYTES:
        for prefix, hint in _FOREIGN_PROTOCOL_PREFIXES.items():
            if view[start : start + len(prefix)] == prefix:
                raise ProtocolError(f"these bytes are {hint}")
        raise ProtocolError(
            f"a header of {header_bytes} bytes is over the limit of {MAX_HEADER_BYTES}; "
            "are these bytes holeshot's protocol?"
        )
    if payload_bytes > max_payload_bytes:
        raise ProtocolError(
            f"a payload of {payload_bytes} bytes is over the limit of {max_payload_bytes}"
            + ("" if max_payload_bytes else " before the welcome")
        )
    payload_start = start + _PREFIX.size + header_bytes
    return payload_start, payload_start + payload_bytes


class _ReceiveBuffer:
    """Memory that a socket writes to, and that is lent out as payloads."""

    def __init__(self, size: int) -> None:
        self.view = np.empty(size, np.uint8).data
        self._payloads: list[weakref.ref[np.ndarray]] = []

    def lend(self, payload: memoryview) -> memoryview:
        """Every view or array that is derived from the result keeps `owner` alive."""
        owner = np.frombuffer(payload, np.uint8)
        self._payloads.append(weakref.ref(owner))
        return owner.data

    def try_reclaim(self) -> bool:
        """Return True if no payload is still referenced, so that the memory may be overwritten."""
        for payload in self._payloads:
            if payload() is not None:
                return False
        self._payloads.clear()
        return True


class MessageParser:
    """Splits a byte stream into messages: read into `get_write_buffer()`, then `parse_messages`.

    A payload is a view of the receive buffer, which is not overwritten while that view or anything
    derived from it exists. Pixels thus reach numpy without a copy, and a policy may keep them.
    """

    def __init__(
        self, max_payload_bytes: int = MAX_PAYLOAD_BYTES, decode: HeaderDecoder = decode_map
    ) -> None:
        self._decode = decode
        self.max_payload_bytes = max_payload_bytes
        self._buffer = _ReceiveBuffer(_SLACK_BYTES)
        self._spare_buffer = _ReceiveBuffer(0)
        self._start = 0  # of the incomplete message
        self._stop = 0  # of the received bytes
        self._incomplete_bytes = 0  # the full size of the incomplete message, once it is known
        self._message_bytes = 0  # of the incomplete message if known, otherwise of the previous one

    @property
    def buffered_bytes(self) -> int:
        """The received part of an incomplete message."""
        return self._stop - self._start

    def get_write_buffer(self) -> memoryview:
        if self._start or self._message_bytes > len(self._buffer.view):
            self._rewind()
        return self._buffer.view[self._stop :]

    def parse_messages(self, byte_count: int) -> Iterator[Message]:
        """Yield the messages that `byte_count` new bytes complete. Raises ProtocolError."""
        view = self._buffer.view
        stop = self._stop = self._stop + byte_count
        if stop < self._incomplete_bytes:  # most reads of a large frame
            return
        while (start := self._start) < stop and (extent := self._find_extent(view, start, stop)):
            payload_start, end = extent
            self._message_bytes = end - start
            if end > stop:
                self._incomplete_bytes = end - start
                return
            self._incomplete_bytes = 0
            self._start = end
            if message := self._decode_message(view, start, payload_start, end):
                header, payload = message
                yield header, self._buffer.lend(payload) if payload else payload

    def _rewind(self) -> None:
        """Move the incomplete message to the start of a buffer that is free and large enough."""
        incomplete = self._buffer.view[self._start : self._stop]
        size = max(self._message_bytes, len(incomplete)) + _MIN_FREE_BYTES
        if not (size <= len(self._buffer.view) and self._buffer.try_reclaim()):
            # New memory costs a page fault per 4 kB, so two buffers alternate where possible.
            self._buffer, self._spare_buffer = self._spare_buffer, self._buffer
            if not (size <= len(self._buffer.view) and self._buffer.try_reclaim()):
                self._buffer = _ReceiveBuffer(size + _SLACK_BYTES)
        self._start = 0
        self._stop = len(incomplete)
        if incomplete:
            self._buffer.view[: self._stop] = incomplete

    def _find_extent(self, view: memoryview, start: int, stop: int) -> tuple[int, int] | None:
        if stop - start < _PREFIX.size:
            return None
        return _read_extent(view, start, self.max_payload_bytes)

    def _decode_message(
        self, view: memoryview, start: int, payload_start: int, end: int
    ) -> Message | None:
        return self._decode(view[start + _PREFIX.size : payload_start]), view[payload_start:end]
