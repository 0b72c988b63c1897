"""The `udp://` transport: a TLS connection whose frames, replies and pings go as datagrams."""

import contextlib
import math
import socket
import time

from holeshot.clients.address import Address
from holeshot.clients.connection import Buffer, Connection, decode_bridge_header
from holeshot.protocol import Reply
from holeshot.protocol.datagrams import (
    MAX_DATAGRAM_BYTES,
    MAX_MESSAGE_BYTES,
    DatagramDecoder,
    DatagramEncoder,
)
from holeshot.protocol.framing import Header, decode_header, pack_header, unpack_message
from holeshot.protocol.link import DatagramKeys, LinkReport

_PROBE_COUNT = 5
_MIN_PROBE_TIMEOUT_S = 0.1
_SEND_BUFFER_BYTES = 1 << 20
_MAX_DATAGRAMS_PER_READ = 64  # so that a flood cannot delay a deadline
_HEADER_BYTES = 8192  # allowed for a frame's header, with its IMU samples
_INITIAL_LOSS = 0.05
_LOSS_GAIN = 0.1  # for each report, of which the bridge sends ten a second
_LOSS_MARGIN = 1.2
_CONGESTION_LOSS = 0.25
_CONGESTED_REPORT_COUNT = 2  # consecutive; a short outage affects one


class DatagramConnection(Connection):
    """Behaves as a TLS connection until `start_datagrams` succeeds."""

    def __init__(self, address: Address, timeout_s: float) -> None:
        super().__init__(address, timeout_s)
        self.transport = "tls"
        self._bridge_address = self._socket.getpeername()
        # Unconnected, so that the source address follows the host's when that changes.
        self._datagram_socket = socket.socket(self._socket.family, socket.SOCK_DGRAM)
        self._datagram_socket.setblocking(False)
        self._datagram_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._loss = _INITIAL_LOSS
        self._report = LinkReport(0, 0, 0, 0.0)
        self._congested_report_count = 0

    def start_datagrams(self, keys: DatagramKeys, round_trip_s: float) -> bool:
        """Switch to datagrams if a ping gets through in both directions, and say if one did."""
        self._encoder = DatagramEncoder(keys.client_key, keys.ssrc)
        self._decoder = DatagramDecoder(keys.bridge_key, keys.ssrc)
        self._set_datagram_mode(True)
        for _ in range(_PROBE_COUNT):
            sent_s = time.perf_counter()
            self.send({"type": "ping", "sent_s": sent_s})
            with contextlib.suppress(TimeoutError):
                while not self._decoder.received_count:
                    self._poll_once(sent_s + _MIN_PROBE_TIMEOUT_S + round_trip_s)
                return True
        self._set_datagram_mode(False)
        return False

    def _set_datagram_mode(self, is_enabled: bool) -> None:
        self.is_reliable = not is_enabled
        self.transport = "udp" if is_enabled else "tls"
        self.preferred_payload_bytes = MAX_MESSAGE_BYTES - _HEADER_BYTES if is_enabled else math.inf
        self.descriptors = [self.fileno] + [self._datagram_socket.fileno()] * is_enabled

    def send_packed(self, header: bytes, *payload: Buffer) -> int:
        if self.is_reliable or len(header) + sum(map(len, payload)) > MAX_MESSAGE_BYTES:
            return super().send_packed(header, *payload)
        loss_percent = math.ceil(100 * _LOSS_MARGIN * self._loss)
        datagrams = self._encoder.encode_message(b"".join((header, *payload)), loss_percent)
        with contextlib.suppress(OSError):  # a full buffer or a missing route is packet loss
            for datagram in datagrams:
                self._datagram_socket.sendto(datagram, self._bridge_address)
        return sum(map(len, datagrams))

    def read_messages(self) -> None:
        for _ in range(0 if self.is_reliable else _MAX_DATAGRAMS_PER_READ):
            try:
                datagram = self._datagram_socket.recv(MAX_DATAGRAM_BYTES + 1)
            except OSError:
                break
            if message := self._decoder.decode_datagram(datagram):
                self._handle_datagram_message(unpack_message(message, decode_bridge_header)[0])
        if not self.inbox:
            super().read_messages()

    def _handle_datagram_message(self, header: Header | Reply) -> None:
        if isinstance(header, Reply) or header["type"] != "link_report":
            self.inbox.append(header)
            return
        report = decode_header(LinkReport, header)
        previous = self._report
        expected_count = report.expected_packets - previous.expected_packets
        if expected_count <= 0 or report.time_s <= previous.time_s:
            return
        self._report = report
        loss = max(1 - (report.received_packets - previous.received_packets) / expected_count, 0)
        self._loss += _LOSS_GAIN * (min(loss, _CONGESTION_LOSS) - self._loss)
        is_congested = loss > _CONGESTION_LOSS
        self._congested_report_count = self._congested_report_count + 1 if is_congested else 0
        if self._congested_report_count == _CONGESTED_REPORT_COUNT:
            self._congested_report_count = 0
            received_bytes = report.received_bytes - previous.received_bytes
            bytes_per_s = received_bytes / (report.time_s - previous.time_s)
            self.inbox.append({"type": "congestion", "bytes_per_s": bytes_per_s})

    def get_packet_counts(self) -> tuple[int, int] | None:
        if self.is_reliable:
            return super().get_packet_counts()
        report = self._report
        return report.expected_packets, report.expected_packets - report.received_packets

    def send_goodbye(self) -> None:
        if not self.is_reliable:  # the TLS connection does not survive a change of address
            self.send_packed(pack_header({"type": "goodbye"}))
            self._set_datagram_mode(False)
        super().send_goodbye()

    def close(self) -> None:
        self._datagram_socket.close()
        super().close()
