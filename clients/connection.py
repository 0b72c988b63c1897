"""A TCP or TLS connection to a bridge. It is non-blocking after the handshake."""

import contextlib
import hashlib
import math
import select
import socket
import ssl
import struct
import sys
import time
from collections import deque
from collections.abc import Sequence

import numpy as np

from holeshot.clients.address import Address
from holeshot.protocol import LinkError, ProtocolError, RefusedError, Reply
from holeshot.protocol.framing import (
    MAX_PAYLOAD_BYTES,
    Header,
    MessageParser,
    create_header_decoder,
    pack_header,
)

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_GOODBYE_TIMEOUT_S = 0.25
_TCP_INFO = struct.Struct("100xI32xI76xI")  # Linux's total_retrans, segs_out and dsack_dups
Buffer = bytes | memoryview

decode_bridge_header = create_header_decoder({"reply": Reply})


def wait_for_sockets(readers: Sequence[int], writers: Sequence[int], timeout_s: float) -> list[int]:
    """Wait until a socket is ready or `timeout_s` has passed, and return the readable ones."""
    timeout_s = min(max(timeout_s, 0), 1)
    if not readers:
        time.sleep(timeout_s)
        return []
    if max(readers) < 1024 or not hasattr(select, "poll"):
        return select.select(readers, writers, (), timeout_s)[0]
    poller = select.poll()  # accepts descriptors above 1023, but has millisecond resolution
    for reader in readers:
        poller.register(reader, select.POLLIN | (select.POLLOUT if reader in writers else 0))
    return [
        ready for ready, events in poller.poll(int(timeout_s * 1000)) if events != select.POLLOUT
    ]


class _OwnedBytes(np.ndarray):
    """Marks a buffer as the connection's own copy."""


def _is_borrowed(part: Buffer) -> bool:
    return isinstance(part, memoryview) and not isinstance(part.obj, bytes | _OwnedBytes)


class Connection:
    """Messages over TCP or TLS. Its methods raise OSError once the connection is lost."""

    is_reliable = True  # every message arrives, in order

    def __init__(self, address: Address, timeout_s: float) -> None:
        self.address = address
        self._socket = _connect(address, timeout_s)
        self.fileno = self._socket.fileno()
        self.descriptors = [self.fileno]  # to wait on for reading
        self.transport = address.scheme
        self.preferred_payload_bytes = math.inf
        self._supports_sendmsg = not address.is_secure and hasattr(self._socket, "sendmsg")
        self._parser = MessageParser(MAX_PAYLOAD_BYTES, decode_bridge_header)
        self.unsent: deque[Buffer] = deque()
        self.inbox: deque[Header | Reply] = deque()

    def send(self, header: Header, *payload: Buffer) -> int:
        """Send or queue a message whose payload is these buffers, and return its size in bytes."""
        return self.send_packed(pack_header(header, sum(map(len, payload))), *payload)

    def send_packed(self, header: bytes, *payload: Buffer) -> int:
        buffers = (header, *payload)
        size = sum(map(len, buffers))
        if self._supports_sendmsg and not self.unsent:
            try:
                sent_bytes = self._socket.sendmsg(buffers)
            except BlockingIOError:
                sent_bytes = 0
            if sent_bytes < size:
                self.unsent += buffers
                self._discard_sent(sent_bytes)
        else:
            self.unsent += filter(None, buffers)
            self.flush()
        return size

    def flush(self) -> None:
        unsent = self.unsent
        try:
            while unsent:
                if self._supports_sendmsg:
                    self._discard_sent(self._socket.sendmsg(unsent))
                else:
                    self._discard_sent(self._socket.send(unsent[0]))
        except _WOULD_BLOCK:
            pass

    def _discard_sent(self, sent_bytes: int) -> None:
        unsent = self.unsent
        while unsent and sent_bytes >= len(unsent[0]):
            sent_bytes -= len(unsent.popleft())
        if sent_bytes:
            unsent[0] = memoryview(unsent[0])[sent_bytes:]

    def count_borrowed_bytes(self) -> int:
        """Return the size of the unsent buffers that `copy_pending_buffers` would copy."""
        return sum(len(part) for part in self.unsent if _is_borrowed(part))

    def copy_pending_buffers(self) -> None:
        """Copy unsent buffers, so that the caller may reuse its image's memory."""
        for index, part in enumerate(list(self.unsent)):
            if _is_borrowed(part):  # numpy asks for huge pages, which halves the copy's time
                self.unsent[index] = np.frombuffer(part, np.uint8).copy().view(_OwnedBytes).data

    def get_packet_counts(self) -> tuple[int, int] | None:
        """Return the number of packets sent and lost so far, or None if the OS does not say."""
        if sys.platform != "linux":
            return None
        info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        if len(info) < _TCP_INFO.size:
            return None
        retransmitted_count, sent_count, spurious_count = _TCP_INFO.unpack(info)
        return sent_count, retransmitted_count - spurious_count

    def read_messages(self) -> None:
        """Parse the received bytes, and append their messages to `inbox`."""
        try:
            self._read_once()
            while isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
                self._read_once()
        except _WOULD_BLOCK:
            pass

    def _read_once(self) -> None:
        count = self._socket.recv_into(self._parser.get_write_buffer())
        if not count:
            raise ConnectionResetError("the connection was closed")
        for header, _ in self._parser.parse_messages(count):
            self.inbox.append(header)

    def send_request(
        self, header: Header, response_type: str, timeout_s: float, payload: Buffer = b""
    ) -> Header:
        """Send a message, and wait for a message of `response_type`."""
        end_s = time.perf_counter() + timeout_s
        try:
            self.send(header, payload)
            while True:
                while self.inbox:
                    message = self.inbox.popleft()
                    if isinstance(message, Reply):
                        continue
                    if message["type"] == "error":
                        raise RefusedError(f"{self.address}: {message.get('cause')}")
                    if message["type"] == response_type:
                        return message
                self._poll_once(end_s)
        except (OSError, ProtocolError) as error:
            raise self._make_handshake_error(error) from None

    def _poll_once(self, end_s: float) -> None:
        if (remaining_s := end_s - time.perf_counter()) < 0:
            raise TimeoutError("timed out waiting for a response")
        wait_for_sockets(self.descriptors, [self.fileno] if self.unsent else (), remaining_s)
        self.flush()
        self.read_messages()

    def _make_handshake_error(self, error: Exception) -> LinkError:
        return LinkError(
            f"{self.address} did not answer as a bridge ({error}). Use the URL that `holeshot "
            "serve` printed: by default tcp:// is on port 7460 and ws:// on 7461, and a bridge "
            "on another host needs tls://"
        )

    def send_goodbye(self) -> None:
        """End the flight. Closing with unread replies sends RST, so wait for the bridge's close."""
        end_s = time.perf_counter() + _GOODBYE_TIMEOUT_S
        with contextlib.suppress(OSError, ProtocolError):
            self.send({"type": "goodbye"})
            while True:
                self._poll_once(end_s)

    def close(self) -> None:
        self._socket.close()


def _connect(address: Address, timeout_s: float) -> socket.socket:
    try:
        tcp_socket = socket.create_connection((address.host, address.port), timeout_s)
    except OSError as error:
        raise LinkError(
            f"no bridge at {address} ({error.strerror or error}); start one with `holeshot serve`, "
            "or check the host and port"
        ) from None
    tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    set_congestion_control(tcp_socket)
    connection = _start_tls(tcp_socket, address) if address.is_secure else tcp_socket
    connection.setblocking(False)
    return connection


def set_congestion_control(connection: socket.socket) -> None:
    """Select BBR, which tolerates random loss; on loopback Reno, which has no pacing timers."""
    with contextlib.suppress(OSError, AttributeError):
        is_local = connection.getpeername()[0] == connection.getsockname()[0]
        connection.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno" if is_local else b"bbr"
        )


def _start_tls(tcp_socket: socket.socket, address: Address) -> ssl.SSLSocket:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if address.fingerprint:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    else:
        context.load_default_certs()
    try:
        tls_socket = context.wrap_socket(tcp_socket, server_hostname=address.host)
    except OSError as error:
        raise LinkError(
            f"no TLS with {address} ({error}); use the whole URL that `holeshot serve` printed"
        ) from None
    fingerprint = hashlib.sha256(tls_socket.getpeercert(binary_form=True) or b"").hexdigest()
    if address.fingerprint and fingerprint != address.fingerprint.replace(":", "").lower():
        tls_socket.close()
        raise LinkError(
            f"{address} presented a certificate whose fingerprint is not the URL's: it is another "
            "machine, or the bridge has a new certificate. The token was not sent"
        )
    return tls_socket
