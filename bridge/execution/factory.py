"""Chooses and loads the executor of a policy."""

import logging

from holeshot.bridge.execution.executor import ExecutorListener, PolicyExecutor
from holeshot.bridge.execution.inline_executor import InlineExecutor, InlineScheduler
from holeshot.bridge.execution.policy_instance import PROBE_HELLO, PolicyInstance
from holeshot.bridge.execution.process_executor import ProcessExecutor
from holeshot.bridge.json_logging import log_event
from holeshot.bridge.rpc import RpcPeer
from holeshot.policies.builtin import BUILTIN_POLICIES
from holeshot.policies.registry import PolicySpec, Registry
from holeshot.protocol import PolicyError


class ExecutorFactory:
    """A built-in policy runs inline once it is imported; every other policy gets a subprocess."""

    def __init__(self, registry: Registry, supervisor: RpcPeer, max_growth_mb: float) -> None:
        self.registry = registry
        self._supervisor = supervisor
        self._max_growth_mb = max_growth_mb
        self._imported_policies = {registry.get_spec("hover")}
        self._scheduler = InlineScheduler()

    def preload(self) -> None:
        """Import the built-in policies that `--policy` names, or all if it names none."""
        for spec in self.registry.declared or map(self.registry.get_spec, BUILTIN_POLICIES):
            if spec.is_builtin:
                try:
                    PolicyInstance(spec, PROBE_HELLO).warm_up()
                    self._imported_policies.add(spec)
                except PolicyError as error:
                    log_event("preload failed", logging.WARNING, policy=spec.name, cause=str(error))

    async def create_executor(
        self,
        spec: PolicySpec,
        listener: ExecutorListener,
        *,
        allow_import: bool,
        use_subprocess: bool = False,
    ) -> PolicyExecutor:
        """Load and warm up `spec`. Raises PolicyError if it cannot run the listener's flight.

        An import holds the GIL for many frames, so set `allow_import` only if no deadline runs.
        """
        can_import = allow_import or spec in self._imported_policies
        is_inline = spec.is_builtin and can_import and not use_subprocess
        executor = (
            InlineExecutor(spec, listener, self._scheduler)
            if is_inline
            else ProcessExecutor(spec, listener, self._supervisor, self._max_growth_mb)
        )
        try:
            await executor.load()
        except BaseException:
            executor.close()
            raise
        if is_inline:
            self._imported_policies.add(spec)
        return executor
