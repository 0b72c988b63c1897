"""The base class of executors: a queue of one frame, state transfer, and restarts after faults."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from holeshot.bridge.admission import PolicyCost
from holeshot.bridge.execution.policy_instance import InstanceInfo
from holeshot.bridge.flights.events import FrameReceived, PolicyOutput, PolicyResult
from holeshot.protocol import Hello, ImuSample, PolicyError
from holeshot.protocol.headers import MAX_IMU_SAMPLES

_CPU_SAMPLE_INTERVAL = 8  # frames; reading a CPU clock is a system call
_COST_SMOOTHING = 0.1


class ExecutorListener(Protocol):
    hello: Hello

    @property
    def is_observed(self) -> bool:
        """Whether results need their insight."""

    @property
    def is_airborne(self) -> bool: ...

    def create_instance_id(self) -> int: ...

    def on_result(self, executor: PolicyExecutor, result: PolicyResult) -> None:
        """Called as soon as the control is known."""

    def on_complete(self, executor: PolicyExecutor, result: PolicyResult) -> None:
        """Called after `on_result`, once the insight has been added."""

    def on_warning(self, executor: PolicyExecutor, text: str) -> None: ...


class RestartBackoff:
    """The first restart is immediate; consecutive faults wait exponentially longer."""

    FIRST_DELAY_S = 0.1
    MAX_DELAY_S = 5.0
    RESET_AFTER_S = 5.0

    def __init__(self) -> None:
        self._delay_s = 0.0
        self._restarted_s = -math.inf

    def get_delay_s(self, now_s: float) -> float:
        if now_s - self._restarted_s > self.RESET_AFTER_S:
            self._delay_s = 0.0
        else:
            self._delay_s = min(max(2 * self._delay_s, self.FIRST_DELAY_S), self.MAX_DELAY_S)
        self._restarted_s = now_s + self._delay_s
        return self._delay_s


class PolicyExecutor(ABC):
    """Runs one flight's policy, one frame at a time. A new frame replaces the one that waits."""

    info: InstanceInfo  # set by `load`

    def __init__(
        self, name: str, listener: ExecutorListener, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self.name = name
        self.instance_id = 0
        self.fault: str | None = None  # until the policy has restarted
        self.busy_since_s: float | None = None
        self.is_active = False  # its results become replies; a shadow's do not
        self.is_closed = False
        self.has_imported_state = False
        self.frame_cost_s = 0.0
        self.waiting_frame: FrameReceived | None = None
        self._listener = listener
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._airborne = False
        self._frame_count = 0
        self._current_frame: FrameReceived | None = None
        self._skipped_imu: deque[ImuSample] = deque(maxlen=MAX_IMU_SAMPLES)
        self._imu_log: list[ImuSample] | None = None
        self._previous_instance_id: int | None = None
        self._imported_state: bytes | None = None
        self._is_paused = False
        self._is_replaced = False
        self._idle_waiters: list[asyncio.Future[None]] = []
        self._backoff = RestartBackoff()
        self._restart_task: asyncio.Task[None] | None = None

    @abstractmethod
    async def _start_instance(self, airborne: bool) -> InstanceInfo:
        """Load and warm up the policy if necessary, and start a new instance."""

    @abstractmethod
    def _schedule(self) -> None:
        """Arrange for `_begin_frame`, the policy call, `_report` and `_complete`."""

    @abstractmethod
    async def _export_state(self) -> bytes | None: ...

    @abstractmethod
    async def _import_state(self, state: bytes | None) -> None: ...

    @abstractmethod
    def _release(self) -> None:
        """Free the policy and its resources."""

    @property
    def model(self) -> str | None:
        return self.info.model

    def get_cost(self) -> PolicyCost:
        return PolicyCost(
            self.name, self.frame_cost_s, "batch" if self.info.is_batched else "process"
        )

    def _should_sample_cpu_time(self) -> bool:
        self._frame_count += 1
        return self._frame_count % _CPU_SAMPLE_INTERVAL == 0

    def _record_cpu_time(self, cpu_s: float) -> None:
        self.frame_cost_s += _COST_SMOOTHING * (cpu_s - self.frame_cost_s)

    async def load(self) -> None:
        """Start a new instance. Raises PolicyError if the policy cannot run this flight."""
        self._airborne = self._listener.is_airborne
        self.info = await self._start_instance(self._airborne)
        self.frame_cost_s = self.frame_cost_s or self.info.frame_cost_s
        self.instance_id = self._listener.create_instance_id()
        self.fault = None
        self.has_imported_state = False
        self._previous_instance_id = None
        self._imported_state = None

    def submit(self, frame: FrameReceived) -> None:
        if self.waiting_frame:  # the superseded frame's IMU samples pass to its successor
            self._skipped_imu += self.waiting_frame.header.imu
        self.waiting_frame = frame
        self._run_waiting_frame()

    @property
    def can_run(self) -> bool:
        return self.waiting_frame is not None and not (
            self._current_frame or self._is_paused or self._restart_task or self.is_closed
        )

    def _run_waiting_frame(self) -> None:
        if not self.can_run:
            return
        if self.fault:  # in lockstep, the restart failed
            self._begin_frame()
            self._complete(self._report(None, self.fault))
        else:
            self._schedule()

    def _begin_frame(self) -> FrameReceived:
        frame = self.waiting_frame
        assert frame
        if self._skipped_imu:
            self._skipped_imu += frame.header.imu
            frame = replace(frame, header=replace(frame.header, imu=tuple(self._skipped_imu)))
            self._skipped_imu.clear()
        if self._imu_log is not None:
            self._imu_log += frame.header.imu
        self.waiting_frame = None
        self._current_frame = frame
        self.busy_since_s = self._clock()
        return frame

    def _report(
        self, output: PolicyOutput | None, fault: str | None, decode_s: float = 0.0
    ) -> PolicyResult:
        """Pass the result to the listener. Set `self.fault` first if the policy must restart."""
        frame = self._current_frame
        started_s = self.busy_since_s
        assert frame and started_s is not None
        stages_s = {
            "queue": started_s - frame.arrived_s,
            "decode": decode_s,
            "policy": self._clock() - started_s - decode_s,
        }
        result = PolicyResult(
            frame,
            output,
            fault,
            self.name,
            self.info.model,
            self.instance_id,
            stages_s,
            self._previous_instance_id,
            self._imported_state,
            self._airborne,
        )
        if output:
            self._previous_instance_id = None
            self._imported_state = None
        self._listener.on_result(self, result)
        return result

    def _complete(self, result: PolicyResult) -> None:
        self._current_frame = None
        self.busy_since_s = None
        self._listener.on_complete(self, result)
        if self._idle_waiters:
            self._wake_idle_waiters()
        if self._is_replaced:
            self.close()
        elif self.fault:
            self._schedule_restart()
        elif self.waiting_frame:
            self._run_waiting_frame()

    def _wake_idle_waiters(self) -> None:
        for waiter in self._idle_waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._idle_waiters.clear()

    def _schedule_restart(self) -> None:
        if not (self._restart_task or self.is_closed):
            self._restart_task = self._loop.create_task(self._restart())

    async def _restart(self) -> None:
        """In lockstep no time passes for the vehicle: try once per frame, without a delay."""
        lockstep = self._listener.hello.lockstep
        while self.fault:
            await asyncio.sleep(0 if lockstep else self._backoff.get_delay_s(self._clock()))
            try:
                await self.load()
            except PolicyError as error:
                self.fault = str(error)
                if lockstep:
                    break
        self._restart_task = None
        self._run_waiting_frame()

    async def pause(self) -> None:
        """Start no more frames until `resume`. Returns when the current frame is complete."""
        self._is_paused = True
        if self._current_frame and not self.is_closed:
            self._idle_waiters.append(self._loop.create_future())
            await self._idle_waiters[-1]

    def resume(self) -> None:
        self._is_paused = False
        self._run_waiting_frame()

    def start_imu_log(self) -> None:
        """Collect the IMU samples that the exported state does not include, for `replace`."""
        self._imu_log = []

    def stop_imu_log(self) -> None:
        self._imu_log = None

    async def export_state(self) -> bytes | None:
        """Return the policy's state as msgpack, or None if it has none or cannot export it."""
        if self.fault or self.is_closed:
            return None
        try:
            return await self._export_state()
        except PolicyError as error:
            self._listener.on_warning(self, str(error))
            return None

    async def import_state(self, state: bytes | None, previous_instance_id: int) -> None:
        """Raises PolicyError if the policy refuses `state`."""
        if self.fault or self.is_closed:
            raise PolicyError(self.fault or f"{self.name} was stopped")
        await self._import_state(state)
        self.has_imported_state = state is not None
        self._previous_instance_id = previous_instance_id
        self._imported_state = state

    def replace(self, previous: PolicyExecutor) -> None:
        """Take over the waiting frame of `previous`, which closes after its current frame."""
        self.is_active = True
        if self._previous_instance_id is not None and self.has_imported_state:
            self._skipped_imu.clear()  # a shadow's backlog precedes the imported state
            self._skipped_imu += previous._imu_log or ()
        elif self.waiting_frame:
            self._skipped_imu += self.waiting_frame.header.imu
        self._skipped_imu += previous._skipped_imu
        self.waiting_frame = previous.waiting_frame
        previous.waiting_frame = None
        previous._is_replaced = True
        if not previous._current_frame:
            previous.close()

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self.waiting_frame = None
        if self._restart_task:
            self._restart_task.cancel()
        self._wake_idle_waiters()
        self._release()
