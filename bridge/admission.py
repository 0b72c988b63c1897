"""Reserves each flight's CPU cost, and chooses its worker. No I/O; loads are in cores."""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from holeshot.protocol import RefusedError

MAX_LOAD = 0.75  # of a worker, of a batch process, and of each core of the host
SPREAD_LOAD = 0.25  # above it, a flight goes to a new worker if there may be one
_EQUAL_LOAD = 0.05  # a smaller difference is not worth moving a connection
_LOCKSTEP_SPEEDUP = 10  # for placement: lockstep runs as fast as it can
# A worker's time per frame, without the policy: a fixed part, and the copying of the payload.
_FRAME_OVERHEAD_S = 0.00015
_SUBPROCESS_OVERHEAD_S = 0.00005
_COPY_BYTES_PER_S = 4e9
_TLS_BYTES_PER_S = 1e9

Role = Literal["active", "shadow"]


@dataclass(frozen=True, slots=True)
class PolicyCost:
    policy: str
    frame_s: float  # CPU time per frame; for a batched policy, its share of a full batch
    executor: Literal["inline", "process", "batch"]


@dataclass(frozen=True, slots=True)
class FlightDemand:
    fps: float
    lockstep: bool
    pixel_count: int  # with a policy's name, the key of its measured cost
    payload_bytes: int
    active: PolicyCost | None = None  # None until it is measured
    shadow: PolicyCost | None = None


@dataclass(slots=True)
class _Reservation:
    worker_index: int
    demand: FlightDemand


class AdmissionController:
    """Refuses what would make real-time flights late. Lockstep flights count for placement only."""

    def __init__(self, core_count: float, max_flights: int, uses_tls: bool = False) -> None:
        self._core_count = core_count
        self._max_flights = max_flights
        self._receive_bytes_per_s = _TLS_BYTES_PER_S if uses_tls else _COPY_BYTES_PER_S
        self._reservations: dict[int, _Reservation] = {}
        self._known_costs: dict[tuple[str, int], PolicyCost] = {}

    def get_known_cost(self, policy: str, pixel_count: int) -> PolicyCost | None:
        return self._known_costs.get((policy, pixel_count))

    def find_worker(self, flight_id: int) -> int | None:
        reservation = self._reservations.get(flight_id)
        return reservation.worker_index if reservation else None

    def list_flights(self, worker_index: int) -> list[int]:
        reservations = self._reservations.items()
        return [flight_id for flight_id, each in reservations if each.worker_index == worker_index]

    def get_placement_load(self, worker_index: int) -> float:
        return sum(
            self._get_placement_weight(each.demand)
            for each in self._reservations.values()
            if each.worker_index == worker_index
        )

    def choose_worker(
        self,
        demand: FlightDemand,
        current_index: int,
        running_indices: Collection[int],
        spare_index: int | None,
        *,
        is_costly_to_move: bool = False,
    ) -> int:
        """Return the worker for a flight whose connection is at `current_index`.

        `spare_index` is a worker that could be started.
        """
        loads = {
            index: self.get_placement_load(index) for index in {current_index, *running_indices}
        }
        weight = self._get_placement_weight(demand)
        if is_costly_to_move and loads[current_index] + weight <= MAX_LOAD:
            return current_index
        best_index = min(loads, key=loads.__getitem__)
        lowest_load = loads[best_index]
        if spare_index is not None and lowest_load > 0 and lowest_load + weight > SPREAD_LOAD:
            return spare_index
        is_close = loads[current_index] - lowest_load < _EQUAL_LOAD
        return (
            current_index if is_close and loads[current_index] + weight <= MAX_LOAD else best_index
        )

    def admit(self, flight_id: int, worker_index: int, demand: FlightDemand) -> None:
        """Reserve `demand` on a worker. Raises RefusedError if the bridge is full."""
        if len(self._reservations) >= self._max_flights:
            raise RefusedError(self._describe_flight_limit())
        reservation = _Reservation(worker_index, demand)
        self._require_capacity(reservation, self._reservations.values())
        self._reservations[flight_id] = reservation

    def reserve(self, flight_id: int, role: Role, cost: PolicyCost) -> float:
        """Reserve a loaded policy, and return its cost per frame. Raises RefusedError if full."""
        reservation = self._reservations.get(flight_id)
        if reservation is None:
            raise RefusedError("the flight has ended")
        demand = reservation.demand
        key = cost.policy, demand.pixel_count
        known = self._known_costs.get(key)
        # A cost measured in flight is more accurate; a batch's is measured only at loading.
        if known and known.executor == cost.executor != "batch":
            cost = known
        self._known_costs[key] = cost
        changed = replace(demand, active=cost) if role == "active" else replace(demand, shadow=cost)
        previous_loads = self._get_loads([reservation])
        candidate = _Reservation(reservation.worker_index, changed)
        if any(load > previous_loads[name] for name, load in self._get_loads([candidate]).items()):
            others = [each for each in self._reservations.values() if each is not reservation]
            self._require_capacity(candidate, others)
        reservation.demand = changed
        return cost.frame_s

    def update(self, flight_id: int, demand: FlightDemand) -> None:
        """Replace a reservation with what was measured in flight."""
        if reservation := self._reservations.get(flight_id):
            reservation.demand = demand
            if demand.active and not demand.lockstep:
                self._known_costs[demand.active.policy, demand.pixel_count] = demand.active

    def release(self, flight_id: int) -> None:
        self._reservations.pop(flight_id, None)

    def get_rejection_reason(self, worker_indices: Iterable[int]) -> str | None:
        """Return why one more flight like the newest would be refused, if it would be."""
        if len(self._reservations) >= self._max_flights:
            return self._describe_flight_limit()
        if not self._reservations:
            return None
        demand = next(reversed(self._reservations.values())).demand
        worker_index = min(worker_indices, key=self.get_placement_load)
        try:
            self._require_capacity(_Reservation(worker_index, demand), self._reservations.values())
        except RefusedError as error:
            return str(error)
        return None

    def _describe_flight_limit(self) -> str:
        return f"the bridge is full: it takes {self._max_flights} flights (--max-flights)"

    def _require_capacity(self, candidate: _Reservation, others: Iterable[_Reservation]) -> None:
        """A flight may exceed a limit only if it shares that resource with no other flight."""
        realtime = [each for each in others if not each.demand.lockstep]
        existing_loads = self._get_loads(realtime)
        for resource, load in self._get_loads([candidate]).items():
            limit = MAX_LOAD * (self._core_count if resource == "the host" else 1)
            if existing_loads[resource] and existing_loads[resource] + load > limit:
                raise RefusedError(
                    f"the bridge is full: this needs {load:.2f} cores, but {resource} has "
                    f"{max(limit - existing_loads[resource], 0):.2f} left beside {len(realtime)} "
                    "flights; try again later, or start another bridge"
                )

    def _get_loads(self, reservations: Iterable[_Reservation]) -> dict[str, float]:
        """Return the load on each resource, by its name."""
        loads: dict[str, float] = defaultdict(float)
        for reservation in reservations:
            demand = reservation.demand
            if demand.lockstep:
                continue
            worker_load = self._get_worker_load(demand)
            loads[f"worker {reservation.worker_index}"] += worker_load
            loads["the host"] += worker_load
            for cost in (demand.active, demand.shadow):
                if cost and cost.executor != "inline":
                    load = min(demand.fps * cost.frame_s, 1)
                    loads["the host"] += load
                    if cost.executor == "batch":
                        loads[f"the process of {cost.policy}"] += load
        return loads

    def _get_worker_load(self, demand: FlightDemand) -> float:
        frame_s = _FRAME_OVERHEAD_S + demand.payload_bytes / self._receive_bytes_per_s
        for cost in (demand.active, demand.shadow):
            if cost and cost.executor == "inline":
                frame_s += cost.frame_s
            elif cost:
                frame_s += _SUBPROCESS_OVERHEAD_S + demand.payload_bytes / _COPY_BYTES_PER_S
        return min(demand.fps * frame_s, 1)

    def _get_placement_weight(self, demand: FlightDemand) -> float:
        load = self._get_worker_load(demand)
        return min(load * _LOCKSTEP_SPEEDUP, MAX_LOAD) if demand.lockstep else load


def get_core_count() -> int:
    """Return the cores that this process may use, within its affinity and its cgroup's quota."""
    core_count = os.process_cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # "max" means no quota
        quota_us, period_us = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(core_count, math.ceil(quota_us / period_us))
    return core_count
