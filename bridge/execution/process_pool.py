"""The supervisor's policy processes: one per flight, or one for all flights of a batched policy."""

import asyncio
import contextlib
import itertools
import socket
from typing import Any, Literal

from holeshot.bridge.channel import kill_process, send_socket, spawn_process, wait_for_exit

_IDLE_TIMEOUT_S = 30.0  # a batched model stays loaded this long after its last flight
_LOAD_SLOT_TIMEOUT_S = 5.0  # a slower load no longer delays the start of other processes
_EXIT_TIMEOUT_S = 1.0


class _PolicyProcess:
    def __init__(self, key: str) -> None:
        self.key = key
        self.process, connection = spawn_process(
            "holeshot.bridge.execution.batch_server:serve_policy"
        )
        self.control = connection
        self.control.setblocking(False)
        self.loaded = asyncio.Event()  # also set if it is stopped first
        self.is_batched = False
        self.lease_count = 0
        self.idle_timer: asyncio.TimerHandle | None = None


class PolicyProcessPool:
    """A lease is one flight's connection to a process. `key` identifies a version of a policy."""

    def __init__(self, max_concurrent_loads: int) -> None:
        self._load_slots = asyncio.Semaphore(max_concurrent_loads)
        self._lease_ids = itertools.count(1)
        self._leases: dict[int, tuple[int, _PolicyProcess]] = {}  # with the worker's index
        self._shared_processes: dict[str, _PolicyProcess] = {}  # batched, or not yet known
        self._unbatched_keys: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def connect(self, worker_index: int, key: str) -> tuple[int, int | None, socket.socket]:
        """Return a lease's id, the process id, and a connection to the process."""
        process = await self._find_process(key)
        if process.idle_timer:
            process.idle_timer.cancel()
        try:
            connection, process_connection = socket.socketpair()
        except OSError:
            if not process.lease_count:
                self._stop_process(process)
            raise
        with contextlib.suppress(OSError):  # it has ended, which the worker then reads as EOF
            send_socket(process.control, process.process, process_connection)
        process.lease_count += 1
        lease_id = next(self._lease_ids)
        self._leases[lease_id] = worker_index, process
        return lease_id, process.process.pid, connection

    async def _find_process(self, key: str) -> _PolicyProcess:
        while True:
            if process := self._shared_processes.get(key):
                if not process.loaded.is_set():
                    await process.loaded.wait()
                elif process.process.is_alive():
                    return process
                else:
                    self._stop_process(process)
                continue
            await self._load_slots.acquire()
            if key not in self._shared_processes:
                return self._start_process(key)
            self._load_slots.release()

    def _start_process(self, key: str) -> _PolicyProcess:
        try:
            process = _PolicyProcess(key)
        except OSError:
            self._load_slots.release()
            raise
        self._create_task(self._release_load_slot(process))
        if key not in self._unbatched_keys:
            self._shared_processes[key] = process
        return process

    async def _release_load_slot(self, process: _PolicyProcess) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.loaded.wait(), _LOAD_SLOT_TIMEOUT_S)
        self._load_slots.release()

    def report_loaded(self, lease_id: int, is_batched: bool) -> None:
        if lease := self._leases.get(lease_id):
            process = lease[1]
            process.is_batched = is_batched and process.key not in self._unbatched_keys
            if not is_batched:
                self._unbatched_keys.add(process.key)
                self._unshare(process)
            process.loaded.set()

    async def release(self, lease_id: int, action: Literal["keep", "kill", "reap"]) -> str | None:
        """End a lease. `action` is "keep" a shared process, "kill" it, or "reap" one that ended.

        For "reap", return how the process ended.
        """
        if lease_id not in self._leases:
            return None
        process = self._leases.pop(lease_id)[1]
        process.lease_count -= 1
        cause = None
        if action == "reap":
            with contextlib.suppress(TimeoutError):
                cause = await asyncio.wait_for(wait_for_exit(process.process), _EXIT_TIMEOUT_S)
        if action != "keep" or not process.is_batched:
            self._stop_process(process)
        elif not process.lease_count:
            loop = asyncio.get_running_loop()
            process.idle_timer = loop.call_later(_IDLE_TIMEOUT_S, self._stop_process, process)
        return cause

    def release_all(self, worker_index: int) -> None:
        for lease_id, (index, _) in self._leases.items():
            if index == worker_index:
                self._create_task(self.release(lease_id, "keep"))

    def _unshare(self, process: _PolicyProcess) -> None:
        if self._shared_processes.get(process.key) is process:
            del self._shared_processes[process.key]

    def _stop_process(self, process: _PolicyProcess) -> None:
        self._unshare(process)
        if process.control.fileno() >= 0:
            process.control.close()
            process.loaded.set()
            kill_process(process.process)
            self._create_task(wait_for_exit(process.process))

    def _create_task(self, coroutine: Any) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        processes = [process for _, process in self._leases.values()]
        for process in (*processes, *self._shared_processes.values()):
            self._stop_process(process)
        await asyncio.gather(*self._tasks)
