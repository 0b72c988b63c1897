"""An indexed MCAP file, made of the mcap library's records.

The library's own Writer copies each message into fresh memory while it holds the GIL, which for
frames costs milliseconds. Here pixels go from the socket's buffer straight to the file.
"""

import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import IO

import lz4.frame
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

from holeshot.bridge.recording.mcap_scanner import MAGIC

Buffer = bytes | bytearray | memoryview
_CHUNK_BYTES = 4 << 20
_MESSAGE = struct.Struct("<BQHIQQ")  # opcode, length, channel, sequence, log and publish times
# Its length exceeds the file, so readers treat the file as truncated here.
_UNFINISHED_CHUNK_HEADER = struct.pack("<BQ40x", Opcode.CHUNK, 1 << 31)


def _pack_records(*items: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for record in items:
        record.write(builder)
    return bytes(builder.end())


@dataclass
class _Chunk:
    offset: int
    size: int = 0
    crc: int = 0
    index: dict[int, list[tuple[int, int]]] = field(default_factory=dict)  # by channel

    def update_checksum(self, buffers: Sequence[Buffer]) -> Sequence[Buffer]:
        for buffer in buffers:
            self.size = self.size + len(buffer)
            self.crc = zlib.crc32(buffer, self.crc)
        return buffers

    def add(self, channel: int, time_ns: int, *data: Buffer) -> Sequence[Buffer]:
        """Index a message and return the buffers of its record."""
        self.index.setdefault(channel, []).append((time_ns, self.size))
        length = _MESSAGE.size - 9 + sum(map(len, data))
        header = _MESSAGE.pack(Opcode.MESSAGE, length, channel, 0, time_ns, time_ns)
        return self.update_checksum((header, *data))


class McapWriter:
    """`file` must be seekable. Add every channel before the first `write_batch`."""

    def __init__(self, file: IO[bytes], name: str, metadata: dict[str, str]) -> None:
        self._file = file
        self._schemas: list[records.Schema] = []
        self._channels: list[records.Channel] = []
        self._open_chunk: _Chunk | None = None
        self._chunk_indexes = bytearray()
        self._chunk_count = 0
        self._first_ns = 1 << 63
        self._last_ns = 0
        self._message_counts: Counter[int] = Counter()
        header = MAGIC + _pack_records(records.Header(profile="", library="holeshot"))
        metadata_bytes = _pack_records(records.Metadata(name, metadata))
        self._metadata_index = records.MetadataIndex(len(header), len(metadata_bytes), name)
        file.write(header + metadata_bytes)
        file.flush()

    def add_channel(
        self, topic: str, encoding: str, name: str, schema_encoding: str, schema: bytes
    ) -> int:
        channel_id = len(self._channels) + 1
        self._schemas.append(records.Schema(channel_id, schema, schema_encoding, name))
        self._channels.append(records.Channel(channel_id, topic, encoding, {}, channel_id))
        return channel_id

    def write_uncompressed(
        self, time_ns: int, messages: Iterable[tuple[int, Buffer, Buffer]]
    ) -> None:
        """Write (channel, prefix, data) messages to one chunk. Noisy frames compress poorly."""
        if self._open_chunk is None:
            self._open_chunk = _Chunk(self._file.tell())
            self._file.write(_UNFINISHED_CHUNK_HEADER)
        for channel, prefix, data in messages:
            self._file.writelines(self._open_chunk.add(channel, time_ns, prefix, data))
        if self._open_chunk.size > _CHUNK_BYTES:
            self._close_chunk()

    def _close_chunk(self) -> None:
        if chunk := self._open_chunk:
            self._open_chunk = None
            end = self._file.tell()
            self._file.seek(chunk.offset)
            self._file.write(_pack_chunk_header(chunk, "", chunk.size))
            self._file.seek(end)
            self._write_index(chunk, "", chunk.size)

    def write_batch(self, messages: Iterable[tuple[int, int, bytes]]) -> None:
        """Write (channel, time_ns, data) messages as one LZ4 chunk, and flush the file."""
        self._close_chunk()
        chunk = _Chunk(self._file.tell())
        buffers = list[Buffer]()
        if not self._chunk_count:
            buffers += chunk.update_checksum([_pack_records(*self._schemas, *self._channels)])
        for message in messages:
            buffers += chunk.add(*message)
        if chunk.index:
            data = lz4.frame.compress(b"".join(buffers))
            self._file.writelines((_pack_chunk_header(chunk, "lz4", len(data)), data))
            self._write_index(chunk, "lz4", len(data))
        self._file.flush()

    def _write_index(self, chunk: _Chunk, compression: str, stored_bytes: int) -> None:
        end = self._file.tell()
        offsets = {}
        (first_ns, last_ns) = _get_time_range_ns(chunk)
        for channel, entries in chunk.index.items():
            offsets[channel] = self._file.tell()
            self._file.write(_pack_records(records.MessageIndex(channel, entries)))
            self._message_counts[channel] += len(entries)
        index = records.ChunkIndex(
            chunk_length=end - chunk.offset,
            chunk_start_offset=chunk.offset,
            compression=compression,
            compressed_size=stored_bytes,
            message_end_time=last_ns,
            message_index_length=self._file.tell() - end,
            message_index_offsets=offsets,
            message_start_time=first_ns,
            uncompressed_size=chunk.size,
        )
        self._chunk_indexes += _pack_records(index)
        self._chunk_count += 1
        self._first_ns = min(self._first_ns, first_ns)
        self._last_ns = max(self._last_ns, last_ns)

    def finish(self) -> None:
        """Write the summary and footer. The last write must have been `write_batch`."""
        self._file.write(_pack_records(records.DataEnd(0)))
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=self._message_counts,
            chunk_count=self._chunk_count,
            message_count=self._message_counts.total(),
            message_end_time=self._last_ns,
            message_start_time=self._first_ns,
            metadata_count=1,
            schema_count=len(self._schemas),
        )
        groups: dict[int, Buffer] = {
            Opcode.SCHEMA: _pack_records(*self._schemas),
            Opcode.CHANNEL: _pack_records(*self._channels),
            Opcode.STATISTICS: _pack_records(statistics),
            Opcode.CHUNK_INDEX: self._chunk_indexes,
            Opcode.METADATA_INDEX: _pack_records(self._metadata_index),
        }
        start = self._file.tell()
        summary = bytearray()
        offsets = []
        for opcode, group in groups.items():
            offsets.append(records.SummaryOffset(opcode, start + len(summary), len(group)))
            summary += group
        footer = records.Footer(start, start + len(summary), summary_crc=0)
        summary += _pack_records(*offsets, footer)[:-4]
        self._file.writelines((summary, struct.pack("<I", zlib.crc32(summary)), MAGIC))


def _get_time_range_ns(chunk: _Chunk) -> tuple[int, int]:
    times_ns = [time_ns for entries in chunk.index.values() for time_ns, _ in entries]
    return min(times_ns), max(times_ns)


def _pack_chunk_header(chunk: _Chunk, compression: str, stored_bytes: int) -> bytes:
    layout = f"<QQQII{len(compression)}sQ"
    name = len(compression), compression.encode()
    fields = struct.pack(
        layout, *_get_time_range_ns(chunk), chunk.size, chunk.crc, *name, stored_bytes
    )
    return struct.pack("<BQ", Opcode.CHUNK, len(fields) + stored_bytes) + fields
