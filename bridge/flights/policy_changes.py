"""Loads policies for flights within their reserved capacity, and swaps or shadows with them."""

import contextlib
from collections.abc import AsyncIterator, Mapping

from holeshot.bridge import metrics
from holeshot.bridge.admission import Role
from holeshot.bridge.execution.executor import PolicyExecutor
from holeshot.bridge.execution.factory import ExecutorFactory
from holeshot.bridge.flights.session import FlightSession
from holeshot.bridge.rpc import RpcPeer
from holeshot.protocol import PolicyError, RefusedError

MAX_LOADS_PER_FLIGHT = 2  # a swap and a shadow


class PolicyChanger:
    def __init__(
        self, factory: ExecutorFactory, supervisor: RpcPeer, flights: Mapping[int, FlightSession]
    ) -> None:
        self._factory = factory
        self._supervisor = supervisor
        self._flights = flights

    async def load_executor(
        self, flight: FlightSession, name: str | None, role: Role
    ) -> PolicyExecutor:
        """Load and warm up a policy, and reserve its cost. Raises HoleshotError to refuse."""
        executor = await self._factory.create_executor(
            self._factory.registry.get_spec(name),
            flight,
            allow_import=all(each.hello.lockstep for each in self._flights.values()),
            use_subprocess=role == "shadow",
        )
        try:
            executor.frame_cost_s = await self._supervisor.call(
                "reserve_policy", flight.id, role, executor.get_cost()
            )
        except BaseException:
            executor.close()
            raise
        return executor

    async def swap(self, flight: FlightSession, name: str | None, *, reload: bool = False) -> None:
        """Make a policy active. Unless `reload` is set, a shadow of that name is promoted."""
        shadow = flight.shadow
        if shadow and shadow.name == name and not shadow.fault and not reload:
            await flight.swap(shadow)
        else:
            previous = flight.executor
            async with self._load_candidate(flight, name, "active") as executor:
                if reload and flight.executor is not previous:  # it was swapped during the load
                    return
                await flight.swap(executor)
        metrics.SWAPS.inc()

    async def set_shadow(self, flight: FlightSession, name: str | None) -> None:
        if not name:
            await flight.set_shadow(None)
            return
        async with self._load_candidate(flight, name, "shadow") as executor:
            await flight.set_shadow(executor)

    @contextlib.asynccontextmanager
    async def _load_candidate(
        self, flight: FlightSession, name: str | None, role: Role
    ) -> AsyncIterator[PolicyExecutor]:
        """Yield a warm executor, and close it afterwards unless `flight` has adopted it."""
        if len(flight.loading_policies) >= MAX_LOADS_PER_FLIGHT:
            raise RefusedError(
                f"it is already loading {' and '.join(flight.loading_policies)}; try again later"
            )
        name = self._factory.registry.get_spec(name).name
        flight.loading_policies.append(name)
        executor = None
        try:
            executor = await self.load_executor(flight, name, role)
            if executor.info.warmup_fault:
                raise PolicyError(executor.info.warmup_fault)
            yield executor
        finally:
            flight.loading_policies.remove(name)
            if executor and executor not in (flight.executor, flight.shadow):
                executor.close()
