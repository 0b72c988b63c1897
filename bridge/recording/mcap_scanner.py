"""Locates the chunks of a possibly truncated or corrupt MCAP file without decoding them.

The official readers need the footer to seek, and stop at the first invalid byte.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Chunk, McapRecord, Metadata
from mcap.stream_reader import breakup_chunk

MAGIC = b"\x89MCAP0\r\n"
_PREFIX = struct.Struct("<BQ")  # opcode, length
_CHUNK = struct.Struct("<QQQII")  # first time, last time, size, CRC, length of compression's name
_INDEX = struct.Struct("<HI")  # channel, length of its entries
_HEADER_BYTES = 80
_CHUNK_PATTERN = re.compile(rb"\x06(?=.{4}\0{4}.{20}\0{4}.{4}(?:\0{4}|\x03\0{3}lz4))", re.DOTALL)
_MAX_RECORD_BYTES = 256 << 20
_MAX_METADATA_BYTES = 4 << 20
_MAX_CHANNEL = 255
_SEARCH_BYTES = 1 << 20
_SKIPPED = {Opcode.HEADER, Opcode.SCHEMA, Opcode.CHANNEL, Opcode.ATTACHMENT}


@dataclass(slots=True)
class ChunkLocation:
    offset: int  # of the chunk's content
    length: int
    first_ns: int
    last_ns: int
    channels: tuple[int, ...] = ()  # empty if its indexes may be lost


@dataclass
class ScanResult:
    chunks: list[ChunkLocation] = field(default_factory=list)
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)
    skipped_bytes: int = 0  # between records that could be read
    is_complete: bool = False  # the DataEnd record was found
    index_end_offset: int = 0  # end of the last chunk and its indexes


def scan_file(file: IO[bytes]) -> ScanResult:
    result = ScanResult()
    size = os.fstat(file.fileno()).st_size
    offset = len(MAGIC)
    last_record_offset = offset  # a corrupt length is detected at the next record
    while offset < size and not result.is_complete:
        if length := _scan_record(file, offset, size, result):
            last_record_offset = offset
            offset += length
            continue
        if result.chunks:
            result.chunks[-1].channels = ()
        for candidate in _find_chunk_candidates(file, last_record_offset + 1):
            if length := _scan_record(file, candidate, size, result):
                result.skipped_bytes += max(candidate - offset, 1)
                last_record_offset = candidate
                offset = candidate + length
                break
        else:
            break
    return result


def _scan_record(file: IO[bytes], offset: int, size: int, result: ScanResult) -> int:
    """Add the record at `offset` to `result`. Return its length, or 0 if it is invalid."""
    file.seek(offset)
    header = file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0")
    opcode, length = _PREFIX.unpack_from(header)
    if length > min(size - offset - _PREFIX.size, _MAX_RECORD_BYTES):
        return 0
    if opcode == Opcode.MESSAGE_INDEX:
        channel, entry_bytes = _INDEX.unpack_from(header, _PREFIX.size)
        if (
            entry_bytes + _INDEX.size != length
            or channel > _MAX_CHANNEL
            or offset != result.index_end_offset
        ):
            return 0
        result.chunks[-1].channels += (channel,)
        result.index_end_offset += _PREFIX.size + length
    elif opcode == Opcode.CHUNK:
        first_ns, last_ns, _, _, name_length = _CHUNK.unpack_from(header, _PREFIX.size)
        end = _PREFIX.size + _CHUNK.size + name_length + 8
        if _PREFIX.size + length != end + int.from_bytes(header[end - 8 : end], "little"):
            return 0
        result.chunks.append(ChunkLocation(offset + _PREFIX.size, length, first_ns, last_ns))
        result.index_end_offset = offset + _PREFIX.size + length
    elif opcode == Opcode.METADATA and length < _MAX_METADATA_BYTES:
        file.seek(offset + _PREFIX.size)
        try:
            record = Metadata.read(ReadDataStream(io.BytesIO(file.read(length))))
        except Exception:  # mcap's exceptions have no common base class
            return 0
        result.metadata[record.name] = record.metadata
    elif opcode == Opcode.DATA_END and length == 4:
        result.is_complete = True
    elif opcode not in _SKIPPED:
        return 0
    return _PREFIX.size + length


def _find_chunk_candidates(file: IO[bytes], offset: int) -> Iterator[int]:
    file.seek(offset)
    while block := file.read(_SEARCH_BYTES + _HEADER_BYTES):
        yield from (offset + match.start() for match in _CHUNK_PATTERN.finditer(block))
        file.seek(offset := offset + _SEARCH_BYTES)


def read_chunk(file: IO[bytes], location: ChunkLocation) -> list[McapRecord] | None:
    """Return the chunk's records, or None if it is corrupt."""
    file.seek(location.offset)
    try:
        chunk = Chunk.read(ReadDataStream(file))
        if chunk.uncompressed_size > _MAX_RECORD_BYTES:
            return None
        return breakup_chunk(chunk, validate_crc=True)
    except Exception:  # from mcap, lz4 or zstandard
        return None
