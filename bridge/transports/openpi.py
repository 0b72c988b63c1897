"""The openpi protocol: each connection of its unmodified client is a flight (docs/openpi.md)."""

import asyncio
import functools
import time
from dataclasses import replace
from typing import Any

import msgpack
import numpy as np
from websockets.asyncio.server import ServerConnection

from holeshot.bridge.flights.manager import FlightManager
from holeshot.bridge.flights.session import FlightSession
from holeshot.bridge.transports.http import HttpServer, parse_query
from holeshot.bridge.transports.openpi_observation import decode_observation
from holeshot.bridge.transports.tcp import TransportWriter
from holeshot.protocol import Control, Hello, HoleshotError, InputError, Reply, Status, Vehicle
from holeshot.protocol.chunks import MAX_CHUNK_AGE_S, MAX_CHUNK_LENGTH
from holeshot.protocol.deadline import Fallback
from holeshot.protocol.messages import CONTROL_KINDS
from holeshot.protocol.websocket import BINARY, TEXT, build_frame

IMAGE_ONLY_POLICY = "sticks"
_OPTIONS = (
    "policy",
    "fps",
    "budget_ms",
    "lockstep",
    "controls",
    "horizon",
    "max_thrust_mps2",
    "real_vehicle",
    "token",
)


def register_route(http_server: HttpServer, manager: FlightManager) -> None:
    http_server.websocket_routes["/"] = functools.partial(_serve_connection, manager)


class _OpenPiSink:
    """The wire has no ids, so each request gets exactly one message, before the next is read."""

    def __init__(self, connection: ServerConnection) -> None:
        self.writer = TransportWriter(connection.transport)
        self.reply_sent = asyncio.Event()
        self.hello = Hello()
        self.horizon = 1  # the frame periods between requests, and the minimum rows of `actions`
        self._row_count = 1

    def send(self, message: dict[str, Any]) -> None:
        self._write(BINARY, msgpack.packb(message))

    def send_error(self, cause: str) -> None:
        """The client raises a text message as a RuntimeError; the connection stays usable."""
        self._write(TEXT, cause.encode(errors="replace"))

    def _write(self, opcode: int, data: bytes) -> None:
        self.writer.send(build_frame(data, opcode))

    def send_reply(self, reply: Reply) -> None:
        controls = self._pad_with_fallback([reply.control, *reply.chunk], reply.status)
        values = np.array([control.values for control in controls], "<f4").tobytes()
        self.send(
            {
                "actions": {
                    b"__ndarray__": True,
                    b"data": values,
                    b"dtype": "<f4",
                    b"shape": (len(controls), 4),
                },
                "kind": reply.control.kind,
                "status": reply.status,
                "cause": reply.cause,
                "policy": reply.policy,
                "server_timing": {"infer_ms": 1000 * reply.stages_s.get("policy", 0.0)},
            }
        )
        self.reply_sent.set()

    def _pad_with_fallback(self, controls: list[Control], status: Status) -> list[Control]:
        """ActionChunkBroker fails on a missing row, so `actions` never gets shorter."""
        self._row_count = max(self._row_count, self.horizon, len(controls))
        if len(controls) < self._row_count:
            fallback = Fallback(replace(self.hello, controls=(controls[-1].kind,)))
            fallback.store_control(controls[-1], 0.0)
            if status != "ok":  # levelling rates and decayed controls hold for one frame only
                fallback.clear()
            periods = range(1, self._row_count - len(controls) + 1)
            controls += [fallback.get_fallback_control(n / self.hello.fps)[0] for n in periods]
        return controls

    def abort(self, cause: str) -> None:
        self.send_error(cause)

    def send_notice(self, text: str) -> None:
        """Dropped: an extra message would shift every later reply. A fault is also a `cause`."""


async def _serve_connection(manager: FlightManager, connection: ServerConnection) -> None:
    assert connection.request
    sink = _OpenPiSink(connection)
    flight = None
    refusal = ""
    closed = asyncio.create_task(connection.wait_closed())
    closed.add_done_callback(lambda _: sink.reply_sent.set())  # in lockstep, no reply may ever come
    try:
        try:
            options = parse_query(connection.request)
            sink.horizon = _parse_horizon(options)
            sink.hello = _build_hello(options, sink.horizon)
            flight = await _open_flight(manager, sink.hello, sink)
            budget_ms = 1000 * flight.budget_s
            sink.send({"flight": flight.id, "policy": flight.policy_name, "budget_ms": budget_ms})
        except HoleshotError as error:  # the client can only show an error that answers a request
            refusal = str(error)
            sink.send({"error": refusal})
        async for request in connection:
            if flight is None:
                sink.send_error(refusal)
                break
            if closed.done():
                break
            await _handle_observation(flight, sink, request)
    finally:
        closed.cancel()
        if flight:
            manager.close_flight(flight)


async def _open_flight(manager: FlightManager, hello: Hello, sink: _OpenPiSink) -> FlightSession:
    if not (hello.policy or hello.real_vehicle or manager.registry.declared):
        # The built-in default needs a course, which this wire does not carry.
        hello = replace(hello, policy=IMAGE_ONLY_POLICY)
    placement = await manager.admit_flight(hello, can_move=False)
    flight = await manager.open_flight(placement.flight_id, hello, sink)
    if len(hello.controls) > 1:  # the client reads `actions` as whatever the policy gives
        flight.flight.failsafe_kind = flight.executor.info.control_kind or "sticks"
    return flight


def _build_hello(options: dict[str, str], horizon: int) -> Hello:
    if unknown := options.keys() - set(_OPTIONS):
        raise InputError(f"the address has {min(unknown)[:40]}=; use {', '.join(_OPTIONS)}")
    controls = tuple(kind for kind in CONTROL_KINDS if kind == options.get("controls", kind))
    if not controls:
        raise InputError(f"controls in the address must be {' or '.join(CONTROL_KINDS)}")
    budget_ms = _parse_number(options, "budget_ms")
    max_thrust_mps2 = _parse_number(options, "max_thrust_mps2")
    fps = _parse_number(options, "fps")
    hello = Hello(
        policy=options.get("policy"),
        name="openpi",
        vehicle=Vehicle() if max_thrust_mps2 is None else Vehicle(max_thrust_mps2=max_thrust_mps2),
        fps=60.0 if fps is None else fps,
        controls=controls,
        budget_s=None if budget_ms is None else budget_ms / 1000,
        lockstep=_parse_flag(options, "lockstep"),
        real_vehicle=_parse_flag(options, "real_vehicle"),
    )
    if horizon > 1 and hello.budget_s is None:  # the client waits for each whole chunk
        return replace(hello, budget_s=min(max(horizon / hello.fps, 0.001), MAX_CHUNK_AGE_S))
    return hello


def _parse_horizon(options: dict[str, str]) -> int:
    text = options.get("horizon", "1")
    if text not in map(str, range(1, MAX_CHUNK_LENGTH + 1)):
        raise InputError(f"horizon in the address must be an integer from 1 to {MAX_CHUNK_LENGTH}")
    return int(text)


def _parse_number(options: dict[str, str], key: str) -> float | None:
    try:
        return float(options[key]) if key in options else None
    except ValueError:
        raise InputError(f"{key} in the address must be a number") from None


def _parse_flag(options: dict[str, str], key: str) -> bool:
    value = options.get(key, "0").lower()
    if value not in ("0", "1", "false", "true"):
        raise InputError(f"{key} in the address must be 0 or 1")
    return value in ("1", "true")


async def _handle_observation(
    flight: FlightSession, sink: _OpenPiSink, request: bytes | str
) -> None:
    arrived_s = time.perf_counter()
    frame_count = flight.statistics.frame_count
    hello = flight.hello
    sink.reply_sent.clear()
    try:
        captured_s = frame_count * sink.horizon / hello.fps if hello.lockstep else arrived_s
        header, payload = decode_observation(request, frame_count + 1, captured_s)
        flight.receive(header, payload, arrived_s, 0.0)
    except HoleshotError as error:
        sink.send_error(str(error))
        return
    await sink.reply_sent.wait()
