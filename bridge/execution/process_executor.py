"""Runs a policy in another process, which may hang, leak, hold the GIL or crash.

That process serves this flight alone or, if the policy has `act_batch`, all flights of the policy.
"""

import asyncio
import contextlib
import ctypes
import math
import mmap
import os
import sys
from collections import deque
from typing import Any

import psutil

from holeshot.bridge.channel import AsyncChannel
from holeshot.bridge.execution.executor import ExecutorListener, PolicyExecutor
from holeshot.bridge.execution.file_watcher import read_policy_version
from holeshot.bridge.execution.instance_server import (
    CallResponse,
    ExportRequest,
    FrameRequest,
    FrameResponse,
    ImportRequest,
    ProcessResponse,
    StartRequest,
)
from holeshot.bridge.execution.policy_instance import InstanceInfo
from holeshot.bridge.flights.events import PolicyResult
from holeshot.bridge.rpc import RpcPeer
from holeshot.policies.registry import PolicySpec
from holeshot.protocol import HoleshotError, PolicyError

HANG_TIMEOUT_S = 3.0  # for one call in real time
LOAD_TIMEOUT_S = 120.0  # for loading, and for one call in lockstep
_SUPERVISION_INTERVAL_S = 0.25
_HAS_SHARED_BUFFER = sys.platform == "linux"  # a memfd has no name and, unlike /dev/shm, no quota
_MFD_CLOEXEC = 1
_background_tasks: set[asyncio.Task[object]] = set()


class ProcessExecutor(PolicyExecutor):
    def __init__(
        self,
        spec: PolicySpec,
        listener: ExecutorListener,
        supervisor: RpcPeer,
        max_growth_mb: float,
    ) -> None:
        super().__init__(spec.name, listener)
        self._spec = spec
        self._max_growth_mb = max_growth_mb
        self._supervisor = supervisor
        self._lease_id = 0
        self._pid = 0
        self._channel: AsyncChannel | None = None
        self._buffer: mmap.mmap | None = None
        self._calls: deque[asyncio.Future[CallResponse]] = deque()
        self._incomplete_result: PolicyResult | None = None
        self._progress_s = 0.0  # the last response, or the request that ended an idle period
        self._timeout_s = LOAD_TIMEOUT_S
        self._warm_bytes = math.inf
        self._kill_reason: str | None = None
        self._supervision_timer: asyncio.TimerHandle | None = None

    async def _start_instance(self, airborne: bool) -> InstanceInfo:
        hello = self._listener.hello
        self._timeout_s = LOAD_TIMEOUT_S
        if self._channel is None:
            self._warm_bytes = math.inf
            self._kill_reason = None
            self._buffer = None
            try:
                await self._connect()
            except HoleshotError as error:
                raise PolicyError(f"cannot start a process for {self.name}: {error}") from None
            self._supervise()
        response = await self._call(StartRequest(self._spec, hello, airborne))
        self._timeout_s = LOAD_TIMEOUT_S if hello.lockstep else HANG_TIMEOUT_S
        self._warm_bytes = min(self._warm_bytes, self._get_resident_bytes())
        assert response.info
        self._supervisor.notify("report_policy_loaded", self._lease_id, response.info.is_batched)
        return response.info

    async def _connect(self) -> None:
        """A lease is released even if this is cancelled before the supervisor has granted it."""
        version_key = await _get_version_key(self._spec)
        request = self._loop.create_task(self._supervisor.call("connect_policy", version_key))
        try:
            self._lease_id, self._pid, connection = await asyncio.shield(request)
        except asyncio.CancelledError:
            request.add_done_callback(self._release_unused_lease)
            raise
        self._channel = AsyncChannel(connection, ProcessResponse, self._on_message, self._on_close)

    def _release_unused_lease(self, request: asyncio.Task[Any]) -> None:
        if not (request.cancelled() or request.exception()):
            lease_id, _, connection = request.result()
            connection.close()
            self._supervisor.notify("release_policy", lease_id, "keep")

    async def _export_state(self) -> bytes | None:
        return (await self._call(ExportRequest())).state

    async def _import_state(self, state: bytes | None) -> None:
        await self._call(ImportRequest(state))

    async def _call(self, request: object) -> CallResponse:
        assert self._channel
        if not (self._calls or self._current_frame):
            self._progress_s = self._clock()
        self._calls.append(self._loop.create_future())
        self._channel.send(request)
        response = await self._calls[-1]
        if response.error is not None:
            raise PolicyError(response.error)
        return response

    def _schedule(self) -> None:
        assert self._channel
        frame = self._begin_frame()
        if not self._calls:
            self._progress_s = self._clock()
        payload: bytes | int
        descriptors = []
        if _HAS_SHARED_BUFFER:
            payload = len(frame.payload)
            if self._buffer is None or len(self._buffer) < payload:
                try:
                    self._buffer, descriptor = _create_buffer(payload)
                except OSError as error:
                    self._complete(self._report(None, f"no memory for the frame: {error}"))
                    return
                descriptors.append(descriptor)
            self._buffer[:payload] = frame.payload
        else:
            payload = bytes(frame.payload)
        needs_insight = self.is_active and self._listener.is_observed
        needs_cpu_time = self._should_sample_cpu_time() and not self.info.is_batched
        request = FrameRequest(
            frame.header, payload, bool(descriptors), needs_insight, needs_cpu_time, frame.due_s
        )
        self._channel.send(request, descriptors)

    def _on_message(self, response: ProcessResponse) -> None:
        if isinstance(response, FrameResponse):
            if response.is_buffer_retained:
                self._buffer = None
            if response.needs_restart:
                self.fault = response.fault
            result = self._report(response.output, response.fault, response.decode_s)
            self._progress_s = self._clock()
            if response.cpu_s is not None:
                self._record_cpu_time(response.cpu_s)
            if response.has_insight:
                self._incomplete_result = result
            else:
                self._complete(result)
        elif isinstance(response, CallResponse):
            self._progress_s = self._clock()
            if not (call := self._calls.popleft()).done():
                call.set_result(response)
        elif incomplete := self._incomplete_result:
            assert incomplete.output
            incomplete.output.insight = response.insight
            self._incomplete_result = None
            if response.warning:
                self._listener.on_warning(self, response.warning)
            self._complete(incomplete)

    def _on_close(self) -> None:
        """The channel stays in place until the exit is reported, so that requests can queue."""
        _background_tasks.add(task := self._loop.create_task(self._report_exit()))
        task.add_done_callback(_background_tasks.discard)

    async def _report_exit(self) -> None:
        if self.is_closed:
            return
        action = "kill" if self._kill_reason else "reap"
        exit_cause = await self._supervisor.call("release_policy", self._lease_id, action)
        ending = f"ended its process with {exit_cause}" if exit_cause else "closed its connection"
        fault = f"{self.name} {self._kill_reason or ending}"
        if self.is_closed:
            return
        self._disconnect(fault)
        if not self.instance_id:  # `load` raises the fault
            return
        self.fault = fault
        if self._current_frame and not self._incomplete_result:
            self._complete(self._report(None, fault))
            return
        self._listener.on_warning(self, fault)
        if result := self._incomplete_result:
            self._incomplete_result = None
            self._complete(result)
        self._schedule_restart()

    def _supervise(self) -> None:
        self._supervision_timer = self._loop.call_later(_SUPERVISION_INTERVAL_S, self._supervise)
        is_busy = self._calls or self._current_frame
        if is_busy and self._clock() - self._progress_s > self._timeout_s:
            self._kill(f"gave no answer for {self._timeout_s:g} s")
        elif self._get_resident_bytes() - self._warm_bytes > self._max_growth_mb * 1e6:
            self._kill(f"grew by over {self._max_growth_mb:g} MB; see --policy-memory-mb")

    def _get_resident_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            memory = psutil.Process(self._pid).memory_info()
            return memory.rss - getattr(memory, "shared", 0)  # without the flights' frame buffers
        return 0

    def _kill(self, reason: str) -> None:
        if self._channel and not self._channel.is_closed:
            self._kill_reason = reason
            self._channel.close()
            self._on_close()

    def _disconnect(self, cause: str) -> None:
        if self._supervision_timer:
            self._supervision_timer.cancel()
        if self._channel:
            self._channel.close()
            self._supervisor.notify("release_policy", self._lease_id, "keep")
        self._channel = None
        self._buffer = None
        while self._calls:
            if not (call := self._calls.popleft()).done():
                call.set_result(CallResponse(error=cause))

    def _release(self) -> None:
        self._disconnect(f"{self.name} was stopped")


async def _get_version_key(spec: PolicySpec) -> str:
    """Flights share a process only if they use the same version of the policy's files."""
    return repr((spec, await read_policy_version(spec)))


def _create_buffer(payload_bytes: int) -> tuple[mmap.mmap, int]:
    """Return a shared mapping and its descriptor. The slack is for JPEGs, whose size varies."""
    size = payload_bytes + payload_bytes // 4 + mmap.PAGESIZE
    # Standalone Python builds lack os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"holeshot-frame", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.posix_fallocate(descriptor, 0, size)  # fails here, not later with SIGBUS
        return mmap.mmap(descriptor, size), descriptor
    except OSError:
        os.close(descriptor)
        raise
