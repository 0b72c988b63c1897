"""Handles the messages of one client connection, on any transport."""

import asyncio
import functools
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

from holeshot.bridge import metrics
from holeshot.bridge.auth import AccessPolicy, Caller
from holeshot.bridge.flights.manager import FlightManager
from holeshot.bridge.flights.session import FlightSession
from holeshot.bridge.guest_access import GUEST_USER_KEY, handle_guest_request
from holeshot.bridge.json_logging import log_event
from holeshot.clients.shared_memory import SharedMemoryReader
from holeshot.protocol import Hello, HoleshotError, ProtocolError, Reply
from holeshot.protocol.clock_offset import ClockOffsetEstimator
from holeshot.protocol.codec import to_builtins
from holeshot.protocol.framing import (
    Header,
    create_header_decoder,
    decode_header,
    pack_header,
    unpack_message,
)
from holeshot.protocol.headers import MAX_DOWNSCALE, FrameHeader, Ping, Request, Welcome, pack_reply

if TYPE_CHECKING:
    from holeshot.bridge.transports.datagram import DatagramChannel, DatagramEndpoint

HELLO_TIMEOUT_S = 10.0
_ROAMING_POLL_S = 1.0
_MAX_MOVED_PINGS = 8

decode_client_header = create_header_decoder({"frame": FrameHeader})


@dataclass
class ServerContext:
    """What the connections of one worker share."""

    manager: FlightManager
    access: AccessPolicy
    connection_count: int = field(default=0, init=False)
    datagrams: DatagramEndpoint | None = field(default=None, init=False)


@dataclass(frozen=True)
class MovedHello:
    """The state of a connection that moves to another worker between its hello and its welcome."""

    hello: Hello
    caller: Caller
    admitted_flight_id: int | None  # None if it moves in order to resume a flight
    pings: tuple[tuple[float, float], ...]  # sent and arrived times, for the clock offset
    is_websocket: bool = False
    requests_datagrams: bool = False


class ClientConnection(Protocol):
    transport: asyncio.Transport

    def send(self, message: bytes) -> None:
        """Write without blocking."""

    def close_gracefully(self, *, is_error: bool = False) -> None:
        """Close once what was sent has been delivered."""

    def enable_payloads(self) -> None: ...

    def move(self, worker_index: int, moved: MovedHello) -> None:
        """Pass this connection to another worker."""


class MessageHandler:
    def __init__(
        self, context: ServerContext, connection: ClientConnection, caller: Caller | None
    ) -> None:
        self.flight: FlightSession | None = None
        self.is_closed = False
        self._context = context
        self._manager = context.manager
        self._access = context.access
        self._connection = connection
        self._send = connection.send
        self._send_reply: Callable[[bytes], None] = connection.send  # the last frame's path
        self._requests_datagrams = False
        self._channel: DatagramChannel | None = None
        self._caller = caller  # None until the first message has been authenticated
        self._clock_offset = ClockOffsetEstimator()
        self._pings: deque[tuple[float, float]] = deque(maxlen=_MAX_MOVED_PINGS)
        self._shared_memory = SharedMemoryReader()
        self._task: asyncio.Task[None] | None = None
        self._hello_timer = self._start_hello_timer()

    def _start_hello_timer(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(
            HELLO_TIMEOUT_S, self.fail, f"no hello came within {HELLO_TIMEOUT_S:g} s"
        )

    def handle_message(
        self, header: Header | FrameHeader, payload: memoryview, arrived_s: float
    ) -> None:
        """Raises HoleshotError if the connection must be closed."""
        if isinstance(header, FrameHeader):
            self._send_reply = self._send
            self._handle_frame(header, payload, arrived_s)
            return
        match header["type"]:
            case "ping":
                self._handle_ping(decode_header(Ping, header), arrived_s, self._send)
            case "goodbye":
                self.close()
                self._connection.close_gracefully()
            case "hello":
                self._start_task(self._handle_hello(header))
            case "request":
                self._start_task(self._handle_request(header))
            case message_type:
                raise ProtocolError(f"there is no message of type {message_type[:40]!r}")

    def _handle_datagram_message(self, message: bytes, arrived_s: float) -> None:
        assert self._channel
        try:
            header, payload = unpack_message(bytearray(message), decode_client_header)
            if isinstance(header, FrameHeader):
                self._send_reply = self._channel.send_reply
                self._handle_frame(header, payload, arrived_s)
            elif header["type"] == "ping":
                self._handle_ping(decode_header(Ping, header), arrived_s, self._channel.send)
            else:
                self.handle_message(header, payload, arrived_s)
        except HoleshotError as error:
            self.fail(str(error))

    def _handle_ping(self, ping: Ping, arrived_s: float, send: Callable[[bytes], None]) -> None:
        send(pack_header({"type": "pong", "sent_s": ping.sent_s}))
        self._clock_offset.observe_ping(ping.sent_s, arrived_s, ping.previous_excess_s)
        self._pings.append((ping.sent_s, arrived_s))
        if self.flight and (link := ping.link):
            self.flight.status_providers["link"] = lambda: to_builtins(link)

    def _handle_frame(self, header: FrameHeader, payload: memoryview, arrived_s: float) -> None:
        if self.flight is None:
            raise ProtocolError("a frame came before the welcome; send a hello and wait")
        if header.shared:
            if self._access.tls:
                raise ProtocolError("shared memory is only for a bridge on loopback")
            if self._caller and self._caller.is_guest:
                raise ProtocolError("shm:// needs client and bridge to run as one user; use tcp://")
            payload = self._shared_memory.read_bytes(header.shared).data
        excess_delay_s = 0.0
        if header.sent_s is not None:
            excess_delay_s = self._clock_offset.get_excess_delay_s(header.sent_s, arrived_s)
        self.flight.receive(header, payload, arrived_s, excess_delay_s)

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        if self._task:
            coroutine.close()
            raise ProtocolError("a connection carries one hello or one request")
        self._task = asyncio.create_task(coroutine)
        self._task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.fail(str(error) if isinstance(error, HoleshotError) else repr(error))

    async def _authenticate(self, header: Header) -> Caller:
        if self._caller is None or self._caller.is_guest:
            token = header.get("token")
            self._caller = await self._access.authenticate(self._connection.transport, token)
        self._hello_timer.cancel()
        return self._caller

    async def _handle_hello(self, header: Header) -> None:
        caller = await self._authenticate(header)
        hello = decode_header(Hello, header)
        self._requests_datagrams = header.get("datagrams") is True
        if hello.resume_token:
            placement = await self._manager.find_resumable_flight(hello.resume_token)
            if placement and placement.worker_index != self._manager.worker_index:
                self._move(placement.worker_index, hello, caller, None)
                return
        await self._open_flight(hello, caller, None)

    def continue_hello(self, moved: MovedHello) -> None:
        """Continue with a hello that another worker received."""
        if self.is_closed:
            return
        self._hello_timer.cancel()
        self._requests_datagrams = moved.requests_datagrams
        self._pings += moved.pings
        for sent_s, arrived_s in moved.pings:
            self._clock_offset.observe_ping(sent_s, arrived_s)
        self._start_task(self._open_flight(moved.hello, moved.caller, moved.admitted_flight_id))

    async def _open_flight(self, hello: Hello, caller: Caller, flight_id: int | None) -> None:
        manager = self._manager
        if hello.resume_token and (flight := manager.resume(hello.resume_token, self)):
            self._send_welcome(flight, is_resumed=True)
            return
        hello = replace(hello, resume_token=None)
        if flight_id is None:
            placement = await manager.admit_flight(hello, can_move=True)
            flight_id = placement.flight_id
            if placement.worker_index != manager.worker_index:
                self._move(placement.worker_index, hello, caller, flight_id)
                return
        providers = {GUEST_USER_KEY: lambda: caller.user_id} if caller.is_guest else {}
        flight = await manager.open_flight(flight_id, hello, self, providers)
        self._send_welcome(flight, is_resumed=False)

    def _move(self, worker_index: int, hello: Hello, caller: Caller, flight_id: int | None) -> None:
        moved = MovedHello(
            hello,
            caller,
            flight_id,
            tuple(self._pings),
            requests_datagrams=self._requests_datagrams,
        )
        self._connection.move(worker_index, moved)
        self.is_closed = True

    def _send_welcome(self, flight: FlightSession, *, is_resumed: bool) -> None:
        self.flight = flight
        self._connection.enable_payloads()
        welcome = Welcome(
            flight=flight.id,
            policy=flight.policy_name,
            budget_s=flight.budget_s,
            bridge=self._manager.bridge_id,
            resume_token=self._manager.get_resume_token(flight),
            resumed=is_resumed,
            max_downscale=MAX_DOWNSCALE,
        )
        header = {"type": "welcome", **to_builtins(welcome)}
        if self._requests_datagrams and self._context.datagrams:
            self._channel = self._context.datagrams.open_channel(self._handle_datagram_message)
            header["datagrams"] = self._channel.keys
        self._send(pack_header(header))

    async def _handle_request(self, header: Header) -> None:
        caller = await self._authenticate(header)
        request = decode_header(Request, header)
        handle_request = self._manager.handle_request
        if caller.is_guest:
            result = await handle_guest_request(handle_request, request, caller.user_id)
        else:
            result = await handle_request(request)
        self._send(pack_header({"type": "done", "result": result}))
        if request.action == "upload":  # the next block, or the load request, follows
            self._task = None
            self._hello_timer = self._start_hello_timer()
        else:
            self._connection.close_gracefully()

    def send_reply(self, reply: Reply) -> None:
        self._send_reply(pack_reply(reply))

    def send_notice(self, text: str) -> None:
        channel = self._channel
        send = channel.send if channel and channel.is_roaming else self._send
        send(pack_header({"type": "notice", "text": text}))

    def abort(self, cause: str) -> None:
        self.fail(cause)

    def fail(self, cause: str, *, allow_resume: bool = False) -> None:
        """Send `cause` as an error, and close this connection."""
        if self.is_closed:
            return
        metrics.REFUSALS.inc()
        flight_id = self.flight and self.flight.id
        log_event("connection refused", logging.WARNING, flight=flight_id, cause=cause)
        self.close(allow_resume=allow_resume)
        self._send(pack_header({"type": "error", "cause": cause}))
        self._connection.close_gracefully(is_error=True)

    def close(self, *, allow_resume: bool = False) -> None:
        if channel := self._channel:
            if allow_resume and channel.is_roaming:  # the flight continues on datagrams alone
                retry = functools.partial(self.close, allow_resume=True)
                asyncio.get_running_loop().call_later(_ROAMING_POLL_S, retry)
                return
            channel.close()
            self._channel = None
        self.is_closed = True
        self._hello_timer.cancel()
        self._shared_memory = SharedMemoryReader()  # releases the mapping
        if self._task:
            self._task.cancel()
        if self.flight and self.flight.sink is self:
            if allow_resume:
                self._manager.disconnect(self.flight)
            else:
                self._manager.close_flight(self.flight)
        self.flight = None
