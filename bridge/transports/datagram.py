"""The bridge's side of `udp://`: one UDP socket per worker, and one channel per flight."""

import asyncio
import contextlib
import ctypes
import secrets
import socket
import struct
import time
from collections.abc import Callable

from holeshot.bridge import metrics
from holeshot.protocol.codec import to_builtins
from holeshot.protocol.datagrams import (
    KEY_BYTES,
    MAX_DATAGRAM_BYTES,
    SSRC_OFFSET,
    DatagramDecoder,
    DatagramEncoder,
)
from holeshot.protocol.framing import pack_header
from holeshot.protocol.link import DatagramKeys, LinkReport

MAX_WORKERS = 256  # the SSRC's first byte is the worker's index
_SO_ATTACH_REUSEPORT_CBPF = 51
_BPF_LOAD_BYTE = 0x30
_BPF_RETURN_ACCUMULATOR = 0x16
_RECEIVE_BUFFER_BYTES = 4 << 20
_MAX_DATAGRAMS_PER_READ = 1024  # so that a flood cannot delay the deadline timers
_REPORT_INTERVAL_S = 0.1
_ROAMING_TIMEOUT_S = 1.0
_REPEAT_INTERVAL_S = 0.005
_REPEAT_COUNT = 7  # spans an outage of 30 ms
_DOWNLINK_LOSS_PERCENT = 0  # the minimum, which sends two copies; repeats cover the rest

type MessageCallback = Callable[[bytes, float], None]


def open_datagram_sockets(family: int, address: tuple[str, int], count: int) -> list[socket.socket]:
    """Bind `count` sockets to one port. The kernel gives a datagram to the one that it names.

    The caller must keep all of them open, because closing one renumbers the others.

    Raises:
        OSError: The port is in use, or the kernel cannot steer datagrams.
    """
    with socket.socket(family, socket.SOCK_DGRAM) as probe:  # SO_REUSEPORT would hide a conflict
        probe.bind(address)
    with contextlib.ExitStack() as stack:
        sockets = []
        for _ in range(min(count, MAX_WORKERS)):
            sockets.append(stack.enter_context(socket.socket(family, socket.SOCK_DGRAM)))
            sockets[-1].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            sockets[-1].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
            if family == socket.AF_INET6:  # as the TCP listener does
                sockets[-1].setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            sockets[-1].bind(address)
        instructions = (_BPF_LOAD_BYTE, 0, 0, SSRC_OFFSET, _BPF_RETURN_ACCUMULATOR, 0, 0, 0)
        code = ctypes.create_string_buffer(struct.pack("HBBIHBBI", *instructions))
        program = struct.pack("HP", 2, ctypes.addressof(code))
        sockets[0].setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, program)
        stack.pop_all()
    return sockets


class DatagramEndpoint:
    """Reads one worker's socket. Datagrams that fail authentication get no response."""

    def __init__(self, udp_socket: socket.socket, worker_index: int) -> None:
        self.socket = udp_socket
        self.channels: dict[bytes, DatagramChannel] = {}  # by SSRC
        self._worker_index = worker_index
        udp_socket.setblocking(False)
        asyncio.get_running_loop().add_reader(udp_socket.fileno(), self._read_datagrams)

    def open_channel(self, on_message: MessageCallback) -> DatagramChannel:
        """Create keys for one connection. `on_message` gets each message and its arrival time."""
        while (ssrc := bytes([self._worker_index]) + secrets.token_bytes(3)) in self.channels:
            pass
        channel = self.channels[ssrc] = DatagramChannel(self, ssrc, on_message)
        return channel

    def _read_datagrams(self) -> None:
        """Read all that is waiting before a policy runs, so that the newest frame wins."""
        for _ in range(_MAX_DATAGRAMS_PER_READ):
            try:
                datagram, address = self.socket.recvfrom(MAX_DATAGRAM_BYTES + 1)
            except OSError:
                return
            if channel := self.channels.get(datagram[SSRC_OFFSET : SSRC_OFFSET + 4]):
                channel.handle_datagram(datagram, address)
            else:
                metrics.REJECTED_DATAGRAMS.inc()


class DatagramChannel:
    """One connection's datagrams. It sends to the source of the newest authentic datagram."""

    def __init__(
        self, endpoint: DatagramEndpoint, ssrc: bytes, on_message: MessageCallback
    ) -> None:
        self.keys = DatagramKeys(
            int.from_bytes(ssrc), secrets.token_bytes(KEY_BYTES), secrets.token_bytes(KEY_BYTES)
        )
        self._received_s = 0.0  # when the last authentic datagram arrived
        self._has_moved = False
        self._endpoint = endpoint
        self._ssrc = ssrc
        self._on_message = on_message
        self._decoder = DatagramDecoder(self.keys.client_key, self.keys.ssrc)
        self._encoder = DatagramEncoder(self.keys.bridge_key, self.keys.ssrc)
        self._address: tuple[str, int] | None = None
        self._reported_s = 0.0
        self._loop = asyncio.get_running_loop()
        self._repeat_timer: asyncio.TimerHandle | None = None

    @property
    def is_roaming(self) -> bool:
        """The client still sends, but from a new IP address, so its TLS connection is dead."""
        return self._has_moved and time.perf_counter() < self._received_s + _ROAMING_TIMEOUT_S

    def handle_datagram(self, datagram: bytes, address: tuple[str, int]) -> None:
        decoder = self._decoder
        expected_count = decoder.expected_count
        rejected_count = decoder.rejected_count
        message = decoder.decode_datagram(datagram)
        if decoder.rejected_count > rejected_count:
            metrics.REJECTED_DATAGRAMS.inc()
            return
        now_s = self._received_s = time.perf_counter()
        if decoder.expected_count > expected_count and address != self._address:
            self._has_moved |= self._address is not None and address[0] != self._address[0]
            self._address = address
        if message:
            self._on_message(message, now_s)
        if now_s > self._reported_s + _REPORT_INTERVAL_S:
            self._reported_s = now_s
            report = LinkReport(
                decoder.expected_count, decoder.received_count, decoder.received_bytes, now_s
            )
            self.send(pack_header({"type": "link_report", **to_builtins(report)}))

    def send(self, message: bytes) -> None:
        if self._address:
            datagrams = self._encoder.encode_message(message, _DOWNLINK_LOSS_PERCENT)
            with contextlib.suppress(OSError):  # a full buffer or a missing route is packet loss
                for datagram in datagrams:
                    self._endpoint.socket.sendto(datagram, self._address)

    def send_reply(self, message: bytes, repeat_count: int = _REPEAT_COUNT) -> None:
        """Send a reply, and repeat it until a newer one replaces it."""
        self.send(message)
        if self._repeat_timer:
            self._repeat_timer.cancel()
        if repeat_count:
            self._repeat_timer = self._loop.call_later(
                _REPEAT_INTERVAL_S, self.send_reply, message, repeat_count - 1
            )

    def close(self) -> None:
        if self._repeat_timer:
            self._repeat_timer.cancel()
        self._address = None
        self._endpoint.channels.pop(self._ssrc, None)
