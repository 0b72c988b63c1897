"""Non-blocking serial, UDP and TCP ports."""

import contextlib
import socket
import sys
from collections import Counter
from typing import Protocol
from urllib.parse import urlsplit

from holeshot.protocol import InputError, LinkError

CONNECT_TIMEOUT_S = 5.0
_ADDRESS_FORMATS = "write udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT or a serial device"


class Port(Protocol):
    name: str

    def fileno(self) -> int:
        """Return a descriptor for select(), or -1 if the platform has none."""

    def read(self) -> bytes:
        """Return received bytes, possibly none. Raises LinkError if the connection is lost."""

    def write(self, data: bytes) -> None:
        """Send `data`, or drop it if sending would block: a queued control would be stale."""

    def close(self) -> None: ...


def open_port(address: str, baud: int, skipped: Counter[str]) -> Port:
    """Open `address`, which has pymavlink's syntax."""
    scheme, _, rest = address.partition(":")
    if scheme.lower() in ("udp", "udpin", "udpout"):
        return UdpPort(rest.removeprefix("//"), scheme.lower() != "udpout", skipped)
    if scheme.lower() == "tcp":
        return TcpPort(rest.removeprefix("//"), skipped)
    return SerialPort(address, baud, skipped)


def split_address(address: str, default_port: int | None = None) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address.strip()}")
        port = default_port if parts.port is None else parts.port
        if parts.hostname and port is not None and not parts.path:
            return parts.hostname, port
    raise InputError(f"{address} is not an address; write HOST:PORT, such as 127.0.0.1:14550")


def connect_tcp(
    address: str, default_port: int | None, peer_name: str, advice: str
) -> socket.socket:
    """Open a blocking TCP connection. `peer_name` and `advice` go into the error message."""
    host, port = split_address(address, default_port)
    try:
        connection = socket.create_connection((host, port), CONNECT_TIMEOUT_S)
    except OSError as error:
        cause = error.strerror or error
        raise LinkError(f"no {peer_name} at {host}:{port} ({cause}); {advice}") from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class UdpPort:
    """Accepts datagrams from the first sender only, so that two vehicles are never mixed."""

    def __init__(self, address: str, listen: bool, skipped: Counter[str]) -> None:
        self._skipped = skipped
        host, port = split_address(address)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        try:
            self._peer = None if listen else (socket.gethostbyname(host), port)
            if listen:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 << 20)
                self._socket.bind((host, port))
            else:
                self._socket.connect((host, port))
        except OSError as error:
            self._socket.close()
            raise LinkError(
                f"cannot use UDP {host}:{port} ({error.strerror}); check the address, and close "
                "any other program, such as a ground station, that has this port"
            ) from None
        self._is_listening = listen
        self.name = f"{host}:{self._socket.getsockname()[1] if listen else port}"

    def fileno(self) -> int:
        return self._socket.fileno()

    def read(self) -> bytes:
        # ConnectionError reports an ICMP "port unreachable" for an earlier datagram.
        with contextlib.suppress(BlockingIOError, ConnectionError):
            for _ in range(64):
                data, sender = self._socket.recvfrom(65536)
                self._peer = self._peer or sender
                if sender == self._peer:
                    return data
                self._skipped["datagrams from another sender"] += 1
        return b""

    def write(self, data: bytes) -> None:
        try:
            if not self._is_listening:
                self._socket.send(data)
            elif self._peer:
                self._socket.sendto(data, self._peer)
        except OSError:
            self._skipped["unsent messages"] += 1

    def close(self) -> None:
        self._socket.close()


class TcpPort:
    def __init__(self, address: str, skipped: Counter[str]) -> None:
        self.name = address
        self._skipped = skipped
        self._socket = connect_tcp(address, None, "autopilot", "start it, or check the address")
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def read(self) -> bytes:
        try:
            if data := self._socket.recv(65536):
                return data
        except BlockingIOError:
            return b""
        except OSError:
            pass
        raise LinkError(f"{self.name} closed the connection")

    def write(self, data: bytes) -> None:
        try:
            self._socket.send(data)
        except OSError:
            self._skipped["unsent messages"] += 1

    def close(self) -> None:
        self._socket.close()


class SerialPort:
    def __init__(self, device: str, baud: int, skipped: Counter[str]) -> None:
        import serial

        self.name = device
        self._skipped = skipped
        try:
            self._serial = serial.Serial(device, baud, timeout=0, write_timeout=0, exclusive=True)
        except (OSError, ValueError) as error:
            raise LinkError(
                f"cannot open {device} ({error}); {_ADDRESS_FORMATS}, which no other "
                "program has open and which you may use (on Linux, join the group dialout)"
            ) from None

    def fileno(self) -> int:
        return -1 if sys.platform == "win32" else self._serial.fileno()

    def read(self) -> bytes:
        try:
            return self._serial.read(4096)
        except OSError:
            raise LinkError(f"{self.name} cannot be read; was it unplugged?") from None

    def write(self, data: bytes) -> None:
        try:
            self._serial.write(data)
        except OSError:
            self._skipped["unsent messages"] += 1

    def close(self) -> None:
        self._serial.close()
