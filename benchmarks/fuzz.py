"""Coverage-guided fuzzing of the wire parsers, which may raise only HoleshotError.

pip install atheris; python benchmarks/fuzz.py -runs=1000000 -timeout=2 -seed=1
"""

import contextlib
import struct
import sys
import tempfile
from pathlib import Path

import atheris
import cv2
import numpy as np

with atheris.instrument_imports(include=["holeshot"]):
    from holeshot.bridge.flights import image_decoding
    from holeshot.bridge.transports.message_handler import decode_client_header
    from holeshot.protocol import Camera, Course, Gate, Hello, HoleshotError, Reply
    from holeshot.protocol.codec import to_builtins
    from holeshot.protocol.framing import MessageParser, decode_header, pack_header
    from holeshot.protocol.headers import FrameHeader, Ping, Request, Welcome
    from holeshot.protocol.websocket import WebSocketParser, build_masked_frame

KINDS = {"hello": Hello, "reply": Reply, "ping": Ping}
KINDS |= {"request": Request, "welcome": Welcome}


def parse_input(data):
    """The first byte selects the parser and the chunk size."""
    selector, stream = (data[0], data[1:]) if data else (0, b"")
    if selector % 3 == 2:  # a bare header, so that mutations reach past the lengths
        stream = struct.pack("<II", len(stream), 0) + stream
    parser = MessageParser(1 << 20, decode_client_header)
    if selector % 3 == 1:
        parser = WebSocketParser(1 << 20, lambda *_: None, decode_client_header, is_server=True)
    with contextlib.suppress(HoleshotError):
        while stream:
            buffer = parser.get_write_buffer()
            count = min(len(buffer), len(stream), 1 + 16 * selector)
            buffer[:count] = stream[:count]
            stream = stream[count:]
            for header, payload in parser.parse_messages(count):
                if isinstance(header, FrameHeader):
                    image_decoding.validate_payload_size(header, payload)
                    image = image_decoding.decode_frame(header, payload).image
                    assert image.shape == (header.height, header.width, 3)
                else:
                    decode_header(KINDS.get(header["type"], Ping), header)


def generate_valid_messages():
    hello = Hello(camera=Camera.from_fov(8, 8, 90), course=Course((Gate((1, 2, 3), 0.5),)))
    vector = [1.0, 2.0, 3.0]
    frame = {"type": "frame", "id": 1, "width": 2, "height": 2}
    odometry = {"position_m": vector, "velocity_mps": vector, "world_from_body": [0, 0, 0, 1]}
    imu = [{"time_s": 0.1, "gyro_radps": vector, "accel_mps2": vector}]
    control = {"kind": "rates", "values": [0.5, 0, 0, 0]}
    yield {"type": "hello", **to_builtins(hello)}, b""
    yield frame | {"odometry": odometry, "imu": imu, "sent_s": 1.5, "next_gate": 2}, bytes(12)
    yield (
        frame | {"encoding": "jpeg"},
        cv2.imencode(".jpg", np.zeros((2, 2), np.uint8))[1].tobytes(),
    )
    yield {"type": "reply", "frame_id": 1, "control": control, "status": "ok"}, b""
    yield {"type": "request", "action": "swap", "flight": 1, "options": {"a": 1}}, b""


with tempfile.TemporaryDirectory() as corpus:
    for index, (header, payload) in enumerate(generate_valid_messages()):
        start = pack_header(header, len(payload))
        encodings = [
            start + payload,
            b"".join(build_masked_frame(start, payload)),
            start[8:],
        ]
        for selector, data in enumerate(encodings):
            Path(corpus, f"{index}-{selector}").write_bytes(bytes([30 + selector]) + data)
    atheris.Setup([*sys.argv, f"-artifact_prefix={tempfile.gettempdir()}/", corpus], parse_input)
    atheris.Fuzz()
