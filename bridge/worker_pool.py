"""The supervisor's worker processes: started on demand, and replaced if they hang or die."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Any

from holeshot.bridge.channel import kill_process, spawn_process, wait_for_exit
from holeshot.bridge.json_logging import log_event
from holeshot.bridge.rpc import RpcPeer
from holeshot.protocol import HoleshotError

HEARTBEAT_INTERVAL_S = 0.25
HANG_TIMEOUT_S = 3.0  # with a real-time flight
IDLE_HANG_TIMEOUT_S = 60.0  # without one; a lockstep policy may be compiling
_UNRESPONSIVE_S = 1.0  # after it, new connections go to another worker
_STOP_TIMEOUT_S = 18.0  # for recordings to be written
_RESTART_DELAY_S = 1.0  # after a worker failed to start


class WorkerProcess:
    def __init__(
        self,
        index: int,
        get_handlers: Callable[[WorkerProcess], Mapping[str, Callable[..., Any]]],
        on_exit: Callable[[WorkerProcess], None],
    ) -> None:
        self.index = index
        self.process, connection = spawn_process("holeshot.bridge.worker:run_worker")
        assert self.process.pid
        self.rpc = RpcPeer(connection, self.process.pid, get_handlers(self), lambda: on_exit(self))
        self.is_ready = False
        self.has_realtime_flights = False
        self.silence_s = 0.0  # counted in the supervisor's ticks, so its own stalls add nothing
        self.new_connection_count = 0  # since the last heartbeat

    @property
    def is_responsive(self) -> bool:
        return self.is_ready and self.silence_s < _UNRESPONSIVE_S


class WorkerPool:
    """`initialize` is awaited for each new worker, and `on_exit` is called when one has ended."""

    def __init__(
        self,
        max_workers: int,
        get_handlers: Callable[[WorkerProcess], Mapping[str, Callable[..., Any]]],
        initialize: Callable[[WorkerProcess], Any],
        on_exit: Callable[[WorkerProcess], None],
    ) -> None:
        self.max_workers = max_workers
        self.workers: dict[int, WorkerProcess] = {}
        self._get_handlers = get_handlers
        self._initialize = initialize
        self._on_exit = on_exit
        self._start_tasks: dict[int, asyncio.Task[WorkerProcess]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_stopping = False

    @property
    def ready_workers(self) -> list[WorkerProcess]:
        return [worker for worker in self.workers.values() if worker.is_ready]

    @property
    def spare_index(self) -> int | None:
        return next((index for index in range(self.max_workers) if index not in self.workers), None)

    def start_worker(self, index: int) -> asyncio.Future[WorkerProcess]:
        """Start worker `index` unless it runs. The result is that worker, once it is ready."""
        if index not in self.workers:
            worker = WorkerProcess(index, self._get_handlers, self._handle_exit)
            self.workers[index] = worker
            self._start_tasks[index] = self._create_task(self._wait_until_ready(worker))
        return self._start_tasks[index]

    async def _wait_until_ready(self, worker: WorkerProcess) -> WorkerProcess:
        try:
            await self._initialize(worker)
        except HoleshotError:
            worker.rpc.close()
            raise
        worker.is_ready = True
        log_event("worker started", worker=worker.index, pid=worker.process.pid)
        return worker

    def _create_task(self, coroutine: Any) -> asyncio.Task[Any]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._discard_task)
        return task

    def _discard_task(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # a failed start is reported by whoever awaits it, and by `_replace`

    def _handle_exit(self, worker: WorkerProcess) -> None:
        del self.workers[worker.index]
        kill_process(worker.process)
        self._on_exit(worker)
        if not self._is_stopping:
            self._create_task(self._replace(worker))

    async def _replace(self, worker: WorkerProcess) -> None:
        cause = await wait_for_exit(worker.process)
        if not worker.is_ready:
            await asyncio.sleep(_RESTART_DELAY_S)
        log_event("worker ended", logging.ERROR, worker=worker.index, cause=cause)
        self.start_worker(worker.index)

    async def supervise(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_S)
            for worker in self.ready_workers:
                worker.silence_s += HEARTBEAT_INTERVAL_S
                timeout_s = HANG_TIMEOUT_S if worker.has_realtime_flights else IDLE_HANG_TIMEOUT_S
                if worker.silence_s > timeout_s:
                    log_event(
                        "worker hung", logging.ERROR, worker=worker.index, timeout_s=timeout_s
                    )
                    worker.rpc.close()

    async def stop(self) -> None:
        """Let the workers finish their recordings, then kill them."""
        self._is_stopping = True
        for task in self._tasks:
            task.cancel()
        workers = list(self.workers.values())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_TIMEOUT_S):
                calls = [worker.rpc.call("stop") for worker in workers if worker.is_ready]
                await asyncio.gather(*calls, return_exceptions=True)
        for worker in workers:
            worker.rpc.close()
            await wait_for_exit(worker.process)
