"""A client written from docs/protocol.md, with none of holeshot's code."""

import socket
import struct
from urllib.parse import urlsplit

import msgpack
import numpy as np


def make_image(*pixel, size=(48, 64)):
    return np.full((*size, 3), pixel or 0, np.uint8)


def pack_message(header, payload=b""):
    packed = msgpack.packb(header)
    return struct.pack("<II", len(packed), len(payload)) + packed + payload


def pack_frame(id, payload=bytes(12), **keys):
    return pack_message({"type": "frame", "id": id, "width": 2, "height": 2, **keys}, payload)


class RawClient:
    def __init__(self, url, **hello):
        parts = urlsplit(url)
        self.socket = socket.create_connection((parts.hostname, parts.port), 30)
        self.send = self.socket.sendall
        self._file = self.socket.makefile("rb")
        if hello:
            self.send(pack_message({"type": "hello", **hello}))
            self.welcome = self.read()

    def read(self, skip="notice"):
        while prefix := self._file.read(8):
            header = msgpack.unpackb(self._file.read(struct.unpack("<II", prefix)[0]))
            if header["type"] != skip:
                return header
        return None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()
