"""Ports between the connector under test and the simulation, with injectable faults."""

import contextlib
import socket

from holeshot.connectors.common.ports import Port


class PipePort:
    """An in-process port: `read` returns what `write` was given."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._read_socket, self._write_socket = socket.socketpair()
        self._read_socket.setblocking(False)
        self._write_socket.setblocking(False)

    def fileno(self) -> int:
        return self._read_socket.fileno()

    def read(self) -> bytes:
        with contextlib.suppress(BlockingIOError):
            return self._read_socket.recv(65536)
        return b""

    def write(self, data: bytes) -> None:
        with contextlib.suppress(BlockingIOError):
            self._write_socket.send(data)

    def close(self) -> None:
        self._read_socket.close()
        self._write_socket.close()


class FaultyPort:
    """Reads from `source` and writes to `sink`. Either direction can be cut."""

    def __init__(self, source: Port, sink: Port) -> None:
        self.name = sink.name
        self.is_uplink_cut = False  # from holeshot to the firmware
        self.is_downlink_cut = False
        self._source = source
        self._sink = sink

    def fileno(self) -> int:
        return self._source.fileno()

    def read(self) -> bytes:
        data = self._source.read()
        return b"" if self.is_downlink_cut else data

    def write(self, data: bytes) -> None:
        if not self.is_uplink_cut:
            self._sink.write(data)

    def close(self) -> None:
        """The owner of `source` and `sink` closes them."""
