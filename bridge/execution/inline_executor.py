"""Runs built-in policies directly on the event loop, earliest deadline first."""

import asyncio
import time

from holeshot.bridge.admission import PolicyCost
from holeshot.bridge.execution.executor import ExecutorListener, PolicyExecutor
from holeshot.bridge.execution.policy_instance import InstanceInfo, PolicyInstance
from holeshot.bridge.flights import image_decoding
from holeshot.policies.registry import PolicySpec
from holeshot.protocol import InputError, PolicyError

_BACKLOG_GAP_S = 0.0005  # a frame that is read sooner after the previous one may be in a backlog
_NEGLIGIBLE_COST_S = 0.0002


class InlineScheduler:
    """Runs one frame per loop iteration, so that sockets and timers are served between frames."""

    def __init__(self) -> None:
        self._ready_executors: dict[InlineExecutor, None] = {}
        self._is_scheduled = False
        self.executor_count = 0
        self.load_lock = asyncio.Lock()  # each loading thread competes with the loop for the GIL

    def add(self, executor: InlineExecutor, loop: asyncio.AbstractEventLoop) -> None:
        self._ready_executors[executor] = None
        if not self._is_scheduled:
            self._is_scheduled = True
            loop.call_soon(self._run_next, loop)

    def _run_next(self, loop: asyncio.AbstractEventLoop) -> None:
        ready = self._ready_executors
        if len(ready) == 1:
            executor = ready.popitem()[0]
        else:
            now_s = time.perf_counter()
            executor = min(ready, key=lambda each: each.get_priority(now_s))
            del ready[executor]
        self._is_scheduled = bool(ready)
        if ready:
            loop.call_soon(self._run_next, loop)
        if executor.can_run:
            executor.run_frame()


class InlineExecutor(PolicyExecutor):
    def __init__(
        self, spec: PolicySpec, listener: ExecutorListener, scheduler: InlineScheduler
    ) -> None:
        super().__init__(spec.name, listener)
        self._instance = PolicyInstance(spec, listener.hello)
        self._scheduler = scheduler
        self._idle_since_s = 0.0
        scheduler.executor_count += 1

    async def _start_instance(self, airborne: bool) -> InstanceInfo:
        async with self._scheduler.load_lock:
            return await asyncio.to_thread(self._instance.prepare, airborne)

    def get_cost(self) -> PolicyCost:
        return PolicyCost(self.name, self.frame_cost_s, "inline")

    def _schedule(self) -> None:
        """Run at once if no other frame could be more urgent, or newer and still unread."""
        frame = self.waiting_frame
        assert frame
        if self._idle_since_s + _BACKLOG_GAP_S < frame.arrived_s < frame.due_s and (
            self._scheduler.executor_count == 1 or self.frame_cost_s < _NEGLIGIBLE_COST_S
        ):
            self.run_frame()
        else:
            self._scheduler.add(self, self._loop)

    def get_priority(self, now_s: float) -> tuple[bool, float]:
        """Overdue frames come last: running them first would make the others overdue too."""
        due_s = self.waiting_frame.due_s if self.waiting_frame else now_s
        return due_s < now_s, due_s

    def run_frame(self) -> None:
        received = self._begin_frame()
        output = None
        fault = None
        decode_s = 0.0
        started_cpu_s = time.thread_time() if self._should_sample_cpu_time() else None
        try:
            started_s = self._clock()
            frame = image_decoding.decode_frame(received.header, received.payload)
            decode_s = self._clock() - started_s
            output = self._instance.act(frame)
        except InputError as error:  # an invalid image, so the policy is not restarted
            fault = str(error)
        except PolicyError as error:
            fault = self.fault = str(error)
        result = self._report(output, fault, decode_s)
        if output and self.is_active and self._listener.is_observed:
            try:
                output.insight = self._instance.get_insight()
            except PolicyError as error:
                self._listener.on_warning(self, str(error))
        if started_cpu_s is not None:
            self._record_cpu_time(time.thread_time() - started_cpu_s)
        self._idle_since_s = self._clock()
        self._complete(result)

    async def _export_state(self) -> bytes | None:
        return self._instance.export_state()

    async def _import_state(self, state: bytes | None) -> None:
        self._instance.import_state(state)

    def _release(self) -> None:
        self._scheduler.executor_count -= 1
        del self._instance  # its memory need not wait for the garbage collector
