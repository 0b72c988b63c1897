import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode

from holeshot.protocol import ProtocolError
from holeshot.protocol.framing import (
    MessageParser,
    create_header_decoder,
    pack_header,
    unpack_message,
)
from holeshot.protocol.headers import FrameHeader
from holeshot.protocol.websocket import WebSocketParser, build_masked_frame

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
sizes = st.lists(st.sampled_from([0, 1, 5, 100, 4090, 5000, 70_001]), min_size=1, max_size=6)
chunk_sizes = st.lists(st.sampled_from([3, 17, 999, 4096, 200_000]), min_size=1, max_size=4)


def parse_stream(parser, data, chunk_sizes=(1 << 20,)):
    """Every message is kept until the end, so a buffer that was reused too soon would show."""
    messages = []
    read_index = 0
    while data:
        write_buffer = parser.get_write_buffer()
        count = min(
            len(write_buffer),
            len(data),
            chunk_sizes[read_index % len(chunk_sizes)] * (1 + read_index // 50),
        )
        assert count
        write_buffer[:count] = data[:count]
        data = data[count:]
        read_index += 1
        del write_buffer
        messages += parser.parse_messages(count)
    return [(header, bytes(payload)) for header, payload in messages]


def create_messages(sizes):
    return [
        ({"type": "x", "n": index}, (bytes(range(index, 251)) * 300)[:size])
        for index, size in enumerate(sizes)
    ]


def test_ping_matches_documented_bytes():
    documented = "13 00 00 00 00 00 00 00 82 a4 74 79 70 65 a4 70 69 6e 67 a6 73 65 6e 74 5f 73 01"
    assert pack_header({"type": "ping", "sent_s": 1}) == bytes.fromhex(documented)


@seeded
@given(sizes, chunk_sizes)
def test_parser_is_independent_of_chunk_sizes(sizes, chunk_sizes):
    stream = b"".join(
        pack_header(header, len(payload)) + payload for header, payload in create_messages(sizes)
    )
    assert parse_stream(MessageParser(), stream, chunk_sizes) == create_messages(sizes)


@seeded
@given(sizes, chunk_sizes, st.booleans())
def test_parser_reads_websockets_library_frames(sizes, chunk_sizes, is_fragmented):
    frames = []
    controls = []
    for header, payload in create_messages(sizes):
        data = pack_header(header, len(payload)) + payload
        frames += [Frame(Opcode.BINARY, data[:9] if is_fragmented else data, fin=not is_fragmented)]
        frames += [Frame(Opcode.PING, b"hi")] + [Frame(Opcode.CONT, data[9:])] * is_fragmented
    parser = WebSocketParser(1 << 20, lambda *control: controls.append(control), is_server=True)
    stream = b"".join(frame.serialize(mask=True) for frame in frames)
    assert parse_stream(parser, stream, chunk_sizes) == create_messages(sizes)
    assert controls == [(9, b"hi")] * len(sizes)


@seeded
@given(sizes)
def test_websockets_library_reads_masked_frames(sizes):
    from websockets.protocol import SERVER, Protocol

    server = Protocol(SERVER)
    for header, payload in create_messages(sizes):
        server.receive_data(
            b"".join(build_masked_frame(pack_header(header, len(payload)), payload))
        )
    assert [unpack_message(frame.data) for frame in server.events_received()] == create_messages(
        sizes
    )


def test_parser_reuses_unreferenced_buffer():
    parser = MessageParser()
    data = pack_header({"type": "x"}, 3000) + bytes(3000)
    buffers = []
    for _ in range(8):
        parse_stream(parser, data)
        buffers.append(parser.get_write_buffer().obj.ctypes.data)
    assert len(set(buffers)) == 1


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        (struct.pack("<II", 1 << 20, 0), "header of 1048576 bytes is over the limit"),
        (struct.pack("<II", 1, 1 << 30), "payload of 1073741824 bytes is over the limit"),
        (b"GET / HTTP/1.1\r\n", "are HTTP"),
        (b"\x16\x03\x01\x02\x00\x01\x00\x01", "are TLS"),
        (struct.pack("<II", 1, 0) + b"\xc1", "not valid msgpack"),
        (struct.pack("<II", 1, 0) + b"\x01", "must be a msgpack map"),
        (struct.pack("<II", 5, 0) + b"\xdd\xff\xff\xff\xff", "not valid msgpack"),
        (struct.pack("<II", 200_000, 0) + b"\x91" * 200_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_bytes_raise_with_cause(data, expected_text):
    with pytest.raises(ProtocolError, match=expected_text):
        parse_stream(MessageParser(), data)


def test_server_refuses_unmasked_websocket_frame():
    data = Frame(Opcode.BINARY, pack_header({"type": "x"})).serialize(mask=False)
    with pytest.raises(ProtocolError, match="must be masked"):
        parse_stream(WebSocketParser(0, print, is_server=True), data)


def test_typed_decoder_accepts_whole_floats_and_names_invalid_values():
    decode = create_header_decoder({"frame": FrameHeader})

    def decode_frame(**keys):
        header = {"type": "frame", "id": 1, "width": 2, "height": 2, "future_key": [], **keys}
        return unpack_message(pack_header(header), decode)[0]

    assert decode_frame() == decode_frame(id=1.0, captured_s=0) == FrameHeader(1, 2, 2)
    with pytest.raises(ProtocolError, match=r"imu\[0\].time_s must be a number, not 'now'"):
        decode_frame(imu=[{"time_s": "now"}])
    with pytest.raises(ProtocolError, match="outside the limits"):
        decode_frame(width=0)
