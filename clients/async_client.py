"""The asyncio client."""

import asyncio
import math
import time
from typing import Any, Self

import numpy as np

from holeshot.clients.client import BaseClient
from holeshot.clients.connection import wait_for_sockets
from holeshot.protocol import Frame, Reply

_TIMER_RESOLUTION_S = 0.001  # event loops round their timers up to this


class AsyncClient(BaseClient):
    """Use as `async with AsyncClient(url) as bridge`. One task at a time may step or receive."""

    async def step(self, image: np.ndarray | Frame, **fields: Any) -> Reply:
        """Send a frame, and return its reply by its deadline. See `Client.step`."""
        frame_id = self._submit_frame(image, fields)
        try:
            while True:
                reply = await self.receive()
                if reply and reply.frame_id == frame_id:
                    return reply
        finally:
            self.session.copy_pending_buffers()

    async def receive(self, until_s: float = math.inf) -> Reply | None:
        """Return the next reply, or None once `time.perf_counter()` passes `until_s`."""
        session = self.session
        while True:
            await self._wait_for_socket(
                min(until_s, session.wake_s) - time.perf_counter() - _TIMER_RESOLUTION_S
            )
            if reply := session.poll():
                return reply
            if time.perf_counter() >= until_s:
                return None

    async def _wait_for_socket(self, timeout_s: float) -> None:
        connection = self.session.connection
        loop = asyncio.get_running_loop()
        if connection is None or timeout_s <= 0:
            await asyncio.sleep(min(timeout_s, 0.1))
            return
        writers = [connection.fileno] if connection.unsent else []
        wakeup = asyncio.Event()
        try:
            for descriptor in connection.descriptors:
                loop.add_reader(descriptor, wakeup.set)
        except NotImplementedError:  # Windows' default loop cannot watch a socket
            await asyncio.to_thread(wait_for_sockets, connection.descriptors, writers, timeout_s)
            return
        if writers:
            loop.add_writer(connection.fileno, wakeup.set)
        timer = loop.call_later(min(timeout_s, 1), wakeup.set)
        try:
            await wakeup.wait()
        finally:
            timer.cancel()
            for descriptor in connection.descriptors:
                loop.remove_reader(descriptor)
            if writers:
                loop.remove_writer(connection.fileno)

    async def swap(self, policy: str, *, everyone: bool = False) -> None:
        """Replace the active policy. See `Client.swap`."""
        await asyncio.to_thread(self._send_request, "swap", policy, everyone)

    async def shadow(self, policy: str | None) -> None:
        """Start or stop a shadow policy. See `Client.shadow`."""
        await asyncio.to_thread(self._send_request, "shadow", policy)

    async def report_result(self, **fields: Any) -> None:
        """Give the race's result to the bridge. See `Client.report_result`."""
        await asyncio.to_thread(self._send_result, fields)

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._open_session)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.session.close)
