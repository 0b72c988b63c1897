"""The flights of one worker, and the requests that act on flights."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from holeshot.bridge import metrics
from holeshot.bridge.admission import FlightDemand
from holeshot.bridge.descriptors import check_descriptors
from holeshot.bridge.execution.factory import ExecutorFactory
from holeshot.bridge.flights.policy_changes import PolicyChanger
from holeshot.bridge.flights.session import FlightSession, ReplySink
from holeshot.bridge.json_logging import log_event
from holeshot.bridge.rpc import NoMatchError, RpcPeer, describe_missing_flight
from holeshot.protocol import Hello, HoleshotError, RefusedError
from holeshot.protocol.deadline import get_default_budget_s
from holeshot.protocol.headers import Request, require_image_size
from holeshot.protocol.messages import RESUME_TIMEOUT_S, VERSION

Action = Callable[[Request], Awaitable[Any]]
_DEFAULT_PIXEL_COUNT = 320 * 180  # assumed for a Hello without a camera


@dataclass(frozen=True, slots=True)
class Placement:
    flight_id: int
    worker_index: int


class FlightManager:
    """Other components add their requests to `actions` and `local_actions`.

    One of `actions` runs in the worker of the request's flight. Without a flight it runs in every
    worker, and must return a list. One of `local_actions` runs in the worker that received it.
    """

    def __init__(
        self,
        executor_factory: ExecutorFactory,
        supervisor: RpcPeer,
        budget_s: float | None,
        worker_index: int = 0,
        bridge_id: str = "",
    ) -> None:
        self.registry = executor_factory.registry
        self.supervisor = supervisor
        self.worker_index = worker_index
        self.bridge_id = bridge_id
        self.flights: dict[int, FlightSession] = {}
        self.on_flight_opened: list[Callable[[FlightSession], None]] = []  # before its first frame
        self.on_flight_closed: list[Callable[[FlightSession], None]] = []
        self.policy_changer = PolicyChanger(executor_factory, supervisor, self.flights)
        self.actions: dict[str, Action] = {"swap": self._swap, "shadow": self._shadow}
        self.local_actions: dict[str, Action] = {
            "list": self._list,
            "upload": self._forward_to_supervisor,
            "load": self._forward_to_supervisor,
        }
        self._budget_s = budget_s
        self._opening_flight_ids: set[int] = set()
        self._resume_tokens: dict[int, str] = {}
        self._resume_timers: dict[int, asyncio.TimerHandle] = {}

    async def admit_flight(self, hello: Hello, *, can_move: bool) -> Placement:
        """Reserve capacity, in this worker unless `can_move`. Raises HoleshotError to refuse."""
        if hello.version != VERSION:
            raise RefusedError(f"this bridge speaks version {VERSION}, not {hello.version}")
        if hello.camera:
            require_image_size(hello.camera.width, hello.camera.height)
        if hello.real_vehicle and not hello.policy:
            raise RefusedError(
                "a real vehicle never inherits the bridge's default policy; name one of "
                f"{', '.join(self.registry.list_specs())}"
            )
        if problem := check_descriptors():
            raise RefusedError(problem)
        name = self.registry.get_spec(hello.policy).name
        demand = _estimate_demand(hello)
        return Placement(*await self.supervisor.call("admit_flight", name, demand, can_move))

    async def open_flight(
        self,
        flight_id: int,
        hello: Hello,
        sink: ReplySink,
        status_providers: dict[str, Any] | None = None,
    ) -> FlightSession:
        """Return an admitted flight once its policy is warm. Raises HoleshotError to refuse."""
        budget_s = (
            hello.budget_s
            or self._budget_s
            or get_default_budget_s(hello.fps, hello.round_trip_s, hello.jitter_s)
        )
        flight = FlightSession(flight_id, replace(hello, resume_token=None), budget_s)
        self._opening_flight_ids.add(flight_id)
        try:
            executor = await self.policy_changer.load_executor(flight, hello.policy, "active")
        except BaseException:
            self.supervisor.notify("release_flight", flight_id)
            raise
        finally:
            self._opening_flight_ids.discard(flight_id)
        flight.status_providers |= status_providers or {}
        flight.start(executor, sink)
        self.flights[flight_id] = flight
        self.send_heartbeat()
        if hello.resumable:
            self._resume_tokens[flight_id] = f"{flight_id}.{secrets.token_urlsafe(24)}"
        metrics.FLIGHTS.set(len(self.flights))
        log_event(
            "flight opened",
            flight=flight_id,
            name=hello.name,
            policy=executor.name,
            budget_s=budget_s,
            worker=self.worker_index,
        )
        for callback in self.on_flight_opened:
            callback(flight)
        return flight

    def send_heartbeat(self) -> None:
        """Report each flight's measured cost. One that is loading keeps its reservation."""
        demands: dict[int, FlightDemand | None] = dict.fromkeys(self._opening_flight_ids)
        for flight_id, flight in self.flights.items():
            demands[flight_id] = None if flight.loading_policies else _measure_demand(flight)
        has_realtime_flights = any(not flight.hello.lockstep for flight in self.flights.values())
        self.supervisor.notify("heartbeat", demands, has_realtime_flights)

    def get_resume_token(self, flight: FlightSession) -> str:
        return self._resume_tokens.get(flight.id, "")

    async def find_resumable_flight(self, token: str) -> Placement | None:
        """Return where the flight that `token` names is. `resume` checks the secret part."""
        flight_id = token.partition(".")[0]
        if not (flight_id.isascii() and flight_id.isdecimal() and len(flight_id) < 16):
            return None
        worker_index = await self.supervisor.call("find_worker", int(flight_id))
        return None if worker_index is None else Placement(int(flight_id), worker_index)

    def resume(self, token: str, sink: ReplySink) -> FlightSession | None:
        """Attach `sink` to the flight that has this resume token, if this worker has one."""
        for flight_id, expected in self._resume_tokens.items():
            if secrets.compare_digest(token.encode(), expected.encode()):
                flight = self.flights[flight_id]
                if timer := self._resume_timers.pop(flight_id, None):
                    timer.cancel()
                previous_sink = flight.sink
                flight.disconnect()
                flight.sink = sink
                if previous_sink:  # the client noticed the outage before the bridge did
                    previous_sink.abort("another connection has resumed this flight")
                log_event("flight resumed", flight=flight_id)
                return flight
        return None

    def disconnect(self, flight: FlightSession) -> None:
        """Keep a resumable flight for RESUME_TIMEOUT_S, and close any other."""
        if flight.id not in self._resume_tokens:
            self.close_flight(flight)
            return
        flight.disconnect()
        log_event("flight disconnected", flight=flight.id)
        timer = asyncio.get_running_loop().call_later(RESUME_TIMEOUT_S, self.close_flight, flight)
        self._resume_timers[flight.id] = timer

    def close_flight(self, flight: FlightSession) -> None:
        if self.flights.pop(flight.id, None):
            self.supervisor.notify("release_flight", flight.id)
            self._resume_tokens.pop(flight.id, None)
            if timer := self._resume_timers.pop(flight.id, None):
                timer.cancel()
            metrics.FLIGHTS.set(len(self.flights))
            log_event("flight ended", **flight.get_summary())
            flight.end()
            for callback in self.on_flight_closed:
                callback(flight)

    def close_all_flights(self) -> None:
        for flight in list(self.flights.values()):
            self.close_flight(flight)

    def select_flights(self, flight_id: int | None) -> list[FlightSession]:
        """Return that flight, or for None every flight of this worker. Raises NoMatchError."""
        if flight_id is None and self.flights:
            return list(self.flights.values())
        if flight_id not in self.flights:
            raise NoMatchError(describe_missing_flight(flight_id))
        return [self.flights[flight_id]]

    async def handle_request(self, request: Request) -> Any:
        """Run `request` in the worker or workers that it concerns."""
        if request.bridge not in (None, self.bridge_id):
            raise RefusedError(
                "this reached another bridge than the flight's; ask at its own address"
            )
        if request.action in self.local_actions:
            return await self.local_actions[request.action](request)
        if request.action not in self.actions:
            names = ", ".join(self.local_actions | self.actions)
            raise RefusedError(f"there is no such action; choose from {names}")
        if request.flight in self.flights:
            return await self.actions[request.action](request)
        return await self.supervisor.call("route_request", request)

    async def _forward_to_supervisor(self, request: Request) -> Any:
        return await self.supervisor.call(request.action, request)

    async def _list(self, request: Request) -> dict[str, Any]:
        return {
            "default": self.registry.default,
            "policies": list(self.registry.list_specs()),
            "flights": await self.supervisor.call("list_flights"),
        }

    async def _swap(self, request: Request) -> list[int]:
        return await self._change_flights(request, self.policy_changer.swap)

    async def _shadow(self, request: Request) -> list[int]:
        return await self._change_flights(request, self.policy_changer.set_shadow)

    async def _change_flights(
        self, request: Request, change: Callable[[FlightSession, str | None], Awaitable[None]]
    ) -> list[int]:
        """Change one flight after another, so that loading never takes every core."""
        self.registry.get_spec(request.policy)
        changed_ids = []
        failures = []
        for flight in self.select_flights(request.flight):
            try:
                await change(flight, request.policy)
                changed_ids.append(flight.id)
            except HoleshotError as error:
                failures.append(f"flight {flight.id} keeps flying {flight.policy_name}: {error}")
        if failures and changed_ids:
            failures.append(f"done for flight {', '.join(map(str, changed_ids))}")
        if failures:
            raise RefusedError("; ".join(failures))
        return changed_ids


def _estimate_demand(hello: Hello) -> FlightDemand:
    pixel_count = hello.camera.width * hello.camera.height if hello.camera else _DEFAULT_PIXEL_COUNT
    return FlightDemand(hello.fps, hello.lockstep, pixel_count, 3 * pixel_count)


def _measure_demand(flight: FlightSession) -> FlightDemand:
    estimate = _estimate_demand(flight.hello)
    return replace(
        estimate,
        payload_bytes=flight.payload_bytes or estimate.payload_bytes,
        active=flight.executor.get_cost(),
        shadow=flight.shadow.get_cost() if flight.shadow else None,
    )
