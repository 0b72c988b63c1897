"""Blocking handshakes: opening a flight, and sending a request."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from holeshot.clients.address import Address
from holeshot.clients.connection import Connection
from holeshot.clients.image_encoder import FAST_BYTES_PER_S
from holeshot.protocol import Hello, LinkError
from holeshot.protocol.codec import to_builtins
from holeshot.protocol.framing import decode_header
from holeshot.protocol.headers import Request, Welcome
from holeshot.protocol.link import DatagramKeys

CONNECT_TIMEOUT_S = 5.0
WARMUP_TIMEOUT_S = 150.0  # above the bridge's own limit for loading a policy
_PING_COUNT = 10
_RECONNECT_PING_COUNT = 3  # the budget is already fixed, so the jitter is not needed
_LOCAL_ROUND_TRIP_S = 0.001  # below this, variation comes from the hosts and not from a link
_RETRANSMISSION_S = 0.1  # a ping that takes this much longer than the quickest was sent twice
_PROBE_BYTES = 256 << 10
_PROBE_DURATION_S = 0.3


@dataclass(frozen=True, slots=True)
class HandshakeResult:
    connection: Connection
    welcome: Welcome
    round_trip_s: float
    jitter_s: float
    notice: str | None = None


def open_connection(address: Address, timeout_s: float = CONNECT_TIMEOUT_S) -> Connection:
    if address.scheme in ("ws", "wss"):
        from holeshot.clients.websocket_connection import WebSocketConnection

        return WebSocketConnection(address, timeout_s)
    return Connection(address, timeout_s)


def open_flight(
    address: Address, hello: Hello, timeout_s: float = CONNECT_TIMEOUT_S
) -> HandshakeResult:
    """Measure the link, open a flight, and return once its policy has warmed up."""
    datagram_connection = None
    notice = None
    if address.scheme == "udp" and not hello.lockstep:  # lockstep needs every frame
        try:
            from holeshot.clients.datagram_connection import DatagramConnection
        except ImportError as error:
            notice = f"udp:// needs the package {error.name}, on Linux; using TLS instead"
        else:
            datagram_connection = DatagramConnection(address, timeout_s)
    connection = datagram_connection or open_connection(address, timeout_s)
    try:
        ping_count = _RECONNECT_PING_COUNT if hello.resume_token else _PING_COUNT
        round_trips_s = [_measure_round_trip_s(connection, timeout_s) for _ in range(ping_count)]
        round_trip_s = min(round_trips_s)
        jitter_s = estimate_jitter_s(round_trips_s)
        hello = replace(hello, round_trip_s=round_trip_s, jitter_s=jitter_s)
        header = {"type": "hello", "token": address.token, **to_builtins(hello)}
        if datagram_connection:
            header["datagrams"] = True
        response = connection.send_request(header, "welcome", WARMUP_TIMEOUT_S)
        if datagram_connection:
            if not (keys := response.get("datagrams")):
                notice = f"the bridge at {address} does not offer UDP; using TLS instead"
            elif not datagram_connection.start_datagrams(DatagramKeys(**keys), round_trip_s):
                notice = f"UDP to {address} is blocked; using TLS instead"
        welcome = decode_header(Welcome, response)
        return HandshakeResult(connection, welcome, round_trip_s, jitter_s, notice)
    except BaseException:
        connection.close()
        raise


def estimate_jitter_s(round_trips_s: list[float]) -> float:
    """Return the spread of `round_trips_s`, without retransmissions."""
    min_s = min(round_trips_s)
    if min_s < _LOCAL_ROUND_TRIP_S:
        return 0.0
    return max(item for item in round_trips_s if item < min_s + _RETRANSMISSION_S) - min_s


def _measure_round_trip_s(connection: Connection, timeout_s: float, payload: bytes = b"") -> float:
    sent_s = time.perf_counter()
    # CRLF makes an HTTP server close the connection instead of waiting for a request line.
    connection.send_request(
        {"type": "ping", "sent_s": sent_s, "end": "\r\n"}, "pong", timeout_s, payload
    )
    return time.perf_counter() - sent_s


def is_fast_link(handshake: HandshakeResult) -> bool:
    """Probe whether raw pixels are quicker than JPEG. Several probes discount TCP slow start."""
    connection = handshake.connection
    is_loopback = connection.address.is_loopback
    is_near = handshake.round_trip_s < _LOCAL_ROUND_TRIP_S
    if not connection.is_reliable:
        return False
    if is_loopback == is_near:  # only a tunnel or a wired network needs the probe
        return is_near
    end_s = time.perf_counter() + _PROBE_DURATION_S
    max_s = handshake.round_trip_s + _PROBE_BYTES / FAST_BYTES_PER_S
    with contextlib.suppress(LinkError):  # the session detects it again, and reconnects
        while _measure_round_trip_s(connection, CONNECT_TIMEOUT_S, bytes(_PROBE_BYTES)) > max_s:
            if time.perf_counter() > end_s:
                return False
        return True
    return False


def request(
    url: str,
    action: str,
    *,
    flight: int | None = None,
    policy: str | None = None,
    bridge: str | None = None,
    **options: Any,
) -> Any:
    """Send one request on a new connection.

    Args:
        url: The bridge's URL.
        action: "list", "swap", "shadow" or "record".
        flight: The flight's id. None selects every flight.
        policy: The policy's name, for "swap" and "shadow".
        bridge: The bridge's identity from a welcome; any other bridge refuses the request.
        **options: The action's options.

    Returns:
        The action's result, as docs/protocol.md describes it.

    Raises:
        LinkError: No bridge answers at `url`.
        RefusedError: The bridge refused the request.
    """
    return send_requests(url, [Request(action, flight, policy, options, bridge)])


def send_requests(url: str, requests: Iterable[Request]) -> Any:
    """Send requests on one connection, and return the last result. Only `upload` keeps it open."""
    address = Address.parse(url)
    with contextlib.closing(open_connection(address)) as connection:
        _measure_round_trip_s(connection, CONNECT_TIMEOUT_S)  # a wrong port fails here, quickly
        result = None
        for message in requests:
            header = {"type": "request", "token": address.token, **to_builtins(message)}
            result = connection.send_request(header, "done", WARMUP_TIMEOUT_S)["result"]
        return result
