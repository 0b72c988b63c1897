"""A FlightManager in the test's process, for built-in policies."""

from holeshot.bridge.execution.factory import ExecutorFactory
from holeshot.bridge.flights.manager import FlightManager
from holeshot.policies.registry import Registry


class FakeSupervisor:
    """Grants every reservation."""

    async def call(self, method, *arguments):
        assert method == "reserve_policy"
        return 0.0

    def notify(self, method, *arguments):
        pass


def create_flight_manager(budget_s=None):
    supervisor = FakeSupervisor()
    return FlightManager(
        ExecutorFactory(Registry(["hover"]), supervisor, 100), supervisor, budget_s
    )
