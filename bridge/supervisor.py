"""Assigns connections and flights to workers, and routes requests between them.

No frame passes through the supervisor.
"""

import asyncio
import contextlib
import functools
import itertools
import secrets
import socket
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from holeshot.bridge.admission import (
    SPREAD_LOAD,
    AdmissionController,
    FlightDemand,
    PolicyCost,
    Role,
    get_core_count,
)
from holeshot.bridge.config import ServerConfig
from holeshot.bridge.descriptors import check_descriptors
from holeshot.bridge.execution.probe import probe_policies
from holeshot.bridge.execution.process_pool import PolicyProcessPool
from holeshot.bridge.metrics import MetricsMerger
from holeshot.bridge.rpc import NoMatchError, PeerLostError, describe_missing_flight
from holeshot.bridge.uploads import UploadStore
from holeshot.bridge.worker_pool import HEARTBEAT_INTERVAL_S, WorkerPool, WorkerProcess
from holeshot.policies.registry import PolicySpec, Registry
from holeshot.protocol import HoleshotError, RefusedError
from holeshot.protocol.headers import Request

_MAX_UNCLAIMED_HEARTBEATS = 8  # a reservation is then released: its client has gone
_NEW_CONNECTION_LOAD = 0.1  # assumed until its Hello arrives, so that a burst is spread
_GATHER_TIMEOUT_S = 5.0


class Supervisor:
    def __init__(self, config: ServerConfig, token: str | None) -> None:
        core_count = get_core_count()
        self._config = config
        self._token = token
        self._bridge_id = secrets.token_hex(8)
        self._admission = AdmissionController(core_count, config.max_flights, config.uses_tls)
        self._policy_processes = PolicyProcessPool(core_count)
        self._metrics = MetricsMerger()
        self._flight_ids = itertools.count(1)
        self._unclaimed_heartbeats: Counter[int] = Counter()
        # By policy and pixel count: the flight that is measuring its cost, and when that is done.
        self._measurements: dict[tuple[str, int], tuple[int, asyncio.Event]] = {}
        self._registry = Registry(config.policies, config.policy_directory)
        self._uploads = UploadStore(self._registry, self._publish_policy)
        self._uploaded_specs: dict[str, PolicySpec] = {}
        self._has_started = False
        self._udp_sockets: list[socket.socket] = []  # by worker index
        self.pool = WorkerPool(
            config.max_workers, self._get_handlers, self._initialize_worker, self._on_worker_exit
        )

    async def start(self) -> None:
        """Return when the first worker is ready. Raises HoleshotError if an option is invalid."""
        first_worker = self.pool.start_worker(0)
        await probe_policies(spec for spec in self._registry.declared if not spec.is_builtin)
        await first_worker
        self._has_started = True

    async def enable_datagrams(self, udp_sockets: list[socket.socket]) -> None:
        """Give each present and future worker its socket for `udp://`."""
        self._udp_sockets = udp_sockets
        for worker in self.pool.ready_workers:
            await self._pass_udp_socket(worker)

    async def _pass_udp_socket(self, worker: WorkerProcess) -> None:
        if worker.index < len(self._udp_sockets):
            await worker.rpc.call("enable_datagrams", self._udp_sockets[worker.index].dup())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.pool.supervise())
            # A TLS connection cannot move to a later worker, so they all start now.
            for index in range(1, self.pool.max_workers if self._config.uses_tls else 0):
                with contextlib.suppress(HoleshotError):
                    await asyncio.shield(self.pool.start_worker(index))

    async def stop(self) -> None:
        await self.pool.stop()
        await self._policy_processes.close()
        self._uploads.close()

    async def assign_connection(self, connection: socket.socket, is_http: bool) -> None:
        """Pass `connection` to the least loaded worker, once there is one that responds."""
        while not (workers := [each for each in self.pool.workers.values() if each.is_responsive]):
            if self.pool.ready_workers == list(self.pool.workers.values()):
                self._start_spare_worker()
            await asyncio.sleep(HEARTBEAT_INTERVAL_S / 10)
        worker = min(
            workers,
            key=lambda each: (
                self._admission.get_placement_load(each.index)
                + _NEW_CONNECTION_LOAD * each.new_connection_count
            ),
        )
        worker.new_connection_count += 1
        worker.rpc.notify("accept_connection", connection, is_http)

    def _start_spare_worker(self) -> None:
        if (index := self.pool.spare_index) is not None:
            with contextlib.suppress(OSError):
                self.pool.start_worker(index)

    async def _initialize_worker(self, worker: WorkerProcess) -> None:
        is_first = not self._has_started
        await worker.rpc.call(
            "start", self._config, worker.index, self._bridge_id, self._token, is_first
        )
        await self._pass_udp_socket(worker)
        added_specs: set[PolicySpec] = set()  # more may be uploaded during the loop
        while specs := set(self._uploaded_specs.values()) - added_specs:
            added_specs.add(spec := specs.pop())
            await worker.rpc.call("add_policy", spec)

    def _on_worker_exit(self, worker: WorkerProcess) -> None:
        for flight_id in self._admission.list_flights(worker.index):
            self._release_flight(flight_id)
        self._policy_processes.release_all(worker.index)
        self._metrics.retire_worker(worker.index)

    def _get_handlers(self, worker: WorkerProcess) -> dict[str, Callable[..., Any]]:
        return {
            "heartbeat": functools.partial(self._on_heartbeat, worker),
            "admit_flight": functools.partial(self._admit_flight, worker),
            "reserve_policy": self._reserve_policy,
            "release_flight": self._release_flight,
            "find_worker": self._admission.find_worker,
            "move_connection": self._move_connection,
            "connect_policy": functools.partial(self._policy_processes.connect, worker.index),
            "report_policy_loaded": self._policy_processes.report_loaded,
            "release_policy": self._policy_processes.release,
            "route_request": self._route_request,
            "upload": self._uploads.handle_upload,
            "load": self._uploads.handle_load,
            "list_flights": self._list_flights,
            "check_health": self._check_health,
            "collect_metrics": self._collect_metrics,
        }

    def _on_heartbeat(
        self,
        worker: WorkerProcess,
        demands: dict[int, FlightDemand | None],
        has_realtime_flights: bool,
    ) -> None:
        """`demands` has each flight of `worker`, with None for one that is loading a policy."""
        worker.silence_s = 0.0
        worker.has_realtime_flights = has_realtime_flights
        worker.new_connection_count = 0
        for flight_id in self._admission.list_flights(worker.index):
            if flight_id in demands:
                self._unclaimed_heartbeats.pop(flight_id, None)
                if demand := demands[flight_id]:
                    self._admission.update(flight_id, demand)
                continue
            self._unclaimed_heartbeats[flight_id] += 1
            if self._unclaimed_heartbeats[flight_id] > _MAX_UNCLAIMED_HEARTBEATS:
                self._release_flight(flight_id)

    async def _admit_flight(
        self, worker: WorkerProcess, policy: str, demand: FlightDemand, can_move: bool
    ) -> tuple[int, int]:
        """Return the new flight's id and its worker's index, once that worker is ready."""
        key = policy, demand.pixel_count
        while key in self._measurements:  # of a burst, one flight loads and the others wait
            await self._measurements[key][1].wait()
        demand = replace(demand, active=self._admission.get_known_cost(*key))
        worker_index = worker.index
        if can_move:
            usable = [
                each.index
                for each in self.pool.workers.values()
                if each.is_responsive or not each.is_ready
            ]
            worker_index = self._admission.choose_worker(
                demand,
                worker.index,
                usable,
                self.pool.spare_index,
                is_costly_to_move=self._config.uses_tls,
            )
        flight_id = next(self._flight_ids)
        self._admission.admit(flight_id, worker_index, demand)
        if demand.active is None:
            self._measurements[key] = flight_id, asyncio.Event()
        try:
            await asyncio.shield(self.pool.start_worker(worker_index))
        except BaseException:
            self._release_flight(flight_id)
            raise
        if not can_move:  # the next such flight needs an idle worker before it connects
            loads = map(self._admission.get_placement_load, self.pool.workers)
            if min(loads) > SPREAD_LOAD:
                self._start_spare_worker()
        return flight_id, worker_index

    def _reserve_policy(self, flight_id: int, role: Role, cost: PolicyCost) -> float:
        self._finish_measurement(flight_id)
        return self._admission.reserve(flight_id, role, cost)

    def _release_flight(self, flight_id: int) -> None:
        self._finish_measurement(flight_id)
        self._unclaimed_heartbeats.pop(flight_id, None)
        self._admission.release(flight_id)

    def _finish_measurement(self, flight_id: int) -> None:
        for key, (measuring_id, finished) in list(self._measurements.items()):
            if measuring_id == flight_id:
                del self._measurements[key]
                finished.set()

    def _move_connection(self, worker_index: int, connection: socket.socket, state: Any) -> None:
        if worker := self.pool.workers.get(worker_index):
            worker.rpc.notify("adopt_connection", connection, state)
        else:
            connection.close()

    async def _route_request(self, request: Request) -> Any:
        """Run `request` in its flight's worker. Without a flight, join all workers' lists."""
        if request.flight is not None:
            index = self._admission.find_worker(request.flight)
            worker = None if index is None else self.pool.workers.get(index)
            if worker is None or not worker.is_ready:
                raise NoMatchError(describe_missing_flight(request.flight))
            return await worker.rpc.call("run_action", request)
        calls = [worker.rpc.call("run_action", request) for worker in self.pool.ready_workers]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        errors = [each for each in outcomes if isinstance(each, BaseException)]
        if failures := [str(error) for error in errors if not isinstance(error, NoMatchError)]:
            raise RefusedError("; ".join(dict.fromkeys(failures)))
        if len(errors) == len(outcomes):
            raise min(errors, key=lambda error: str(error) == describe_missing_flight(None))
        return [item for each in outcomes if isinstance(each, list) for item in each]

    async def _publish_policy(self, spec: PolicySpec) -> None:
        """Add an uploaded policy to every worker, including those that start later."""
        self._uploaded_specs[spec.name] = spec
        await self._call_all_workers("add_policy", spec)

    async def _call_all_workers(self, method: str, *arguments: object) -> dict[int, Any]:
        """Return results by worker index, without the workers that hang or end."""
        results = {}

        async def call_worker(worker: WorkerProcess) -> None:
            with contextlib.suppress(PeerLostError, TimeoutError):
                async with asyncio.timeout(_GATHER_TIMEOUT_S):
                    results[worker.index] = await worker.rpc.call(method, *arguments)

        await asyncio.gather(*map(call_worker, self.pool.ready_workers))
        return results

    async def _list_flights(self) -> list[dict[str, Any]]:
        summaries = (await self._call_all_workers("list_flights")).values()
        return sorted(itertools.chain(*summaries), key=lambda summary: summary["flight"])

    def _check_health(self) -> str | None:
        return check_descriptors() or self._admission.get_rejection_reason(
            range(self.pool.max_workers)
        )

    async def _collect_metrics(self) -> bytes:
        return self._metrics.merge(await self._call_all_workers("collect_metrics"))
