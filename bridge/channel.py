"""Typed msgpack messages, and file descriptors, between the bridge's processes."""

import array
import asyncio
import ctypes
import multiprocessing
import os
import pkgutil
import signal
import socket
import struct
import sys
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from typing import Any

import msgspec

CAN_PASS_DESCRIPTORS = hasattr(socket, "SCM_RIGHTS")
_LENGTH = struct.Struct("<I")
_READ_BYTES = 1 << 16
_PR_SET_PDEATHSIG = 1
_encode = msgspec.msgpack.Encoder().encode


class Channel:
    """A blocking channel. Received descriptors are appended to `descriptors`."""

    def __init__(self, connection: socket.socket, message_type: Any) -> None:
        self.connection = connection
        self.descriptors: deque[int] = deque()
        self._decode = msgspec.msgpack.Decoder(message_type).decode
        self._buffer = bytearray()

    def send(self, message: object) -> None:
        self.connection.sendall(_pack(message))

    def receive(self) -> list[Any]:
        """Read once, and return the complete messages. Raises EOFError if the peer has closed."""
        if CAN_PASS_DESCRIPTORS:
            data, ancillary, _, _ = self.connection.recvmsg(_READ_BYTES, 64)
            for _, _, numbers in ancillary:
                for descriptor in array.array("i", numbers):
                    os.set_inheritable(descriptor, False)
                    self.descriptors.append(descriptor)
        else:
            data = self.connection.recv(_READ_BYTES)
        if not data:
            raise EOFError
        buffer = self._buffer
        buffer += data
        messages = []
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + _LENGTH.unpack_from(buffer)[0]):
            messages.append(self._decode(buffer[4:end]))
            del buffer[:end]
        return messages

    def close(self) -> None:
        self.connection.close()
        while self.descriptors:
            os.close(self.descriptors.pop())


class AsyncChannel(Channel):
    """A channel on the event loop. `on_close` is called if the peer closes or sends bad data."""

    def __init__(
        self,
        connection: socket.socket,
        message_type: Any,
        on_message: Callable[[Any], None],
        on_close: Callable[[], None],
    ) -> None:
        super().__init__(connection, message_type)
        self.is_closed = False
        self._on_message = on_message
        self._on_close = on_close
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()
        self._loop = asyncio.get_running_loop()
        connection.setblocking(False)
        self._loop.add_reader(connection.fileno(), self._read)

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        """Queue `message` without blocking. The channel closes `descriptors` once they are sent."""
        self._unsent.append((memoryview(_pack(message)), list(descriptors)))
        if len(self._unsent) == 1 and not self._flush():
            self._loop.add_writer(self.connection.fileno(), self._write)

    def _write(self) -> None:
        if self._flush():
            self._loop.remove_writer(self.connection.fileno())

    def _flush(self) -> bool:
        while self._unsent:
            data, descriptors = self._unsent[0]
            try:
                if descriptors:
                    count = socket.send_fds(self.connection, [data], descriptors)
                else:
                    count = self.connection.send(data)
            except BlockingIOError:
                return False
            except OSError:  # the peer has closed, which `_read` reports
                count = len(data)
            while descriptors:
                os.close(descriptors.pop())
            if count < len(data):
                self._unsent[0] = (data[count:], descriptors)
            else:
                self._unsent.popleft()
        return True

    def _read(self) -> None:
        try:
            messages = self.receive()
        except BlockingIOError:
            return
        except EOFError, OSError, msgspec.DecodeError:
            self.close()
            self._on_close()
            return
        for message in messages:
            if not self.is_closed:
                self._on_message(message)

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._loop.remove_reader(self.connection.fileno())
            self._loop.remove_writer(self.connection.fileno())
            super().close()
            self._flush()  # fails, and closes the queued descriptors


def _pack(message: object) -> bytes:
    encoded = _encode(message)
    return _LENGTH.pack(len(encoded)) + encoded


def send_socket(connection: socket.socket, peer: BaseProcess, payload: socket.socket) -> None:
    """Move `payload` to the process `peer`, on a connection that carries nothing else."""
    with payload:
        if sys.platform == "win32":
            connection.sendall(payload.share(peer.pid))
        else:
            socket.send_fds(connection, [b"s"], [payload.fileno()])


def receive_socket(connection: socket.socket) -> socket.socket:
    """Return the next socket from `send_socket`. Raises EOFError if the peer has closed."""
    if sys.platform == "win32":
        with socket.socket() as sample:
            share_bytes = len(sample.share(os.getpid()))
        return socket.fromshare(connection.recv(share_bytes, socket.MSG_WAITALL))
    descriptors = socket.recv_fds(connection, 1, 1)[1]
    if not descriptors:
        raise EOFError
    os.set_inheritable(descriptors[0], False)
    return socket.socket(fileno=descriptors[0])


def spawn_process(main: str) -> tuple[BaseProcess, socket.socket]:
    """Call `main`, a `module:function`, with a connection. Return its process and the other end."""
    connection, child_connection = socket.socketpair()
    with child_connection:
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_run_child, args=(main, child_connection))
        try:
            process.start()
        except BaseException:
            connection.close()
            raise
    return process, connection


def _run_child(main: str, connection: socket.socket) -> None:
    connection.set_inheritable(False)
    if hasattr(os, "setsid"):
        os.setsid()  # Ctrl-C goes to the parent only
    if sys.platform == "linux":  # exit with the parent, even while holding the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(2, 1)  # the bridge's standard output is for its URLs alone
    pkgutil.resolve_name(main)(connection)


def kill_process(process: BaseProcess) -> None:
    """Kill a process from `spawn_process`, together with the processes that it started."""
    assert process.pid
    if hasattr(os, "killpg"):
        try:
            os.killpg(process.pid, signal.SIGKILL)
        except OSError:  # it has not called setsid yet
            process.kill()
    else:
        process.kill()


async def wait_for_exit(process: BaseProcess) -> str:
    """Reap `process`, and describe how it ended."""
    while (code := process.exitcode) is None:
        await asyncio.sleep(0.005)
    return f"signal {-code}" if code < 0 else f"exit code {code}"
