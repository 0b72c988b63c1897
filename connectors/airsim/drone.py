"""An AirSim multirotor as a frame source, in lockstep or in real time."""

import threading
import time
from collections import Counter
from dataclasses import replace

from holeshot.connectors.airsim import scene_discovery
from holeshot.connectors.airsim.api_adapter import ImageResponse
from holeshot.connectors.airsim.rpc import RpcClient
from holeshot.connectors.airsim.session import AirSimConfig, AirSimSession
from holeshot.connectors.common.rate_command import RateCommandAdapter
from holeshot.connectors.common.workers import TICK_S, LatestValueQueue, PollingThread
from holeshot.protocol import (
    Frame,
    LinkError,
    Reply,
)

_COMMAND_DURATION_S = 0.25  # of simulated time; AirSim hovers when it expires
_STEP_TIMEOUT_S = 30.0


class SteppedDrone(AirSimSession):
    """A `SteppedSource`: the simulator is paused, and advances one frame at a time."""

    def __init__(self, config: AirSimConfig, skipped: Counter[str]) -> None:
        super().__init__(config, skipped)
        self._rpc.call("simPause", True)

    def capture(self) -> Frame | None:
        rpc = self._rpc
        api = self.api
        state_id = api.request_state(rpc)
        image_id = api.request_image(rpc, depth=self._config.depth)
        self._handle_state(rpc.wait_for_result(state_id))
        self._poll_race_status(rpc)
        image_response = api.parse_image(rpc.wait_for_result(image_id))
        return self._build_frame(replace(image_response, time_s=self._time_s))

    def apply(self, reply: Reply) -> None:
        self._rate_adapter.handle_reply(reply)

    def advance(self, dt_s: float) -> None:
        self._rpc.send_move(*self._compute_move(_COMMAND_DURATION_S + dt_s))
        self._rpc.call("simContinueForTime", dt_s)
        deadline_s = time.perf_counter() + _STEP_TIMEOUT_S
        while not self._rpc.call("simIsPaused"):  # old builds respond before the step has run
            if time.perf_counter() > deadline_s:
                raise LinkError(
                    f"AirSim at {self._rpc.address} did not pause within {_STEP_TIMEOUT_S:g} s of "
                    "a step; fly without --lockstep"
                )
            time.sleep(0.001)


class RealTimeDrone(AirSimSession):
    """A `RealTimeSource`. Images are slow, so state and commands use other connections."""

    def __init__(self, config: AirSimConfig, skipped: Counter[str]) -> None:
        super().__init__(config, skipped)
        fps = min(config.fps, 0.8 * scene_discovery.measure_fps(self._rpc, self.api, config.depth))
        self._hello = replace(self._hello, fps=max(round(fps, 1), 0.1))
        self._rate_adapter = RateCommandAdapter(self._hello, config.curve, time.perf_counter)
        self._image_rpc = RpcClient(config.address)
        self._command_rpc = RpcClient(config.address)
        self._latest_image: LatestValueQueue[tuple[ImageResponse, float]] = LatestValueQueue()
        self._lock = threading.Lock()
        self._next_request_s = 0.0
        self._has_reply = False
        self._command_due = threading.Event()
        self._image_thread = PollingThread(self._poll_images)
        self._state_thread = PollingThread(self._poll_state)
        self._command_thread = PollingThread(self._send_command)
        self._threads = (self._image_thread, self._state_thread, self._command_thread)
        for thread in self._threads:
            thread.start()

    def _poll_images(self) -> None:
        self._image_thread.stop_event.wait(max(self._next_request_s - time.perf_counter(), 0))
        self._next_request_s = time.perf_counter() + 1 / self._hello.fps
        request_id = self.api.request_image(self._image_rpc, depth=self._config.depth)
        response = self._image_rpc.wait_for_result(request_id)
        arrived_s = time.perf_counter()
        image_response = self.api.parse_image(response)
        if image_response.image is None:
            self._next_request_s = arrived_s + 0.002  # retry immediately
        self._latest_image.put((image_response, arrived_s))
        self._poll_race_status(self._image_rpc)

    def _poll_state(self) -> None:
        response = self._rpc.wait_for_result(self.api.request_state(self._rpc))
        with self._lock:
            self._handle_state(response)
            if self._has_reply and self._rate_adapter.needs_updates:
                self._command_due.set()
        self._state_thread.stop_event.wait(TICK_S)

    def _send_command(self) -> None:
        """Only this thread sends moves, so that at most one waits in the simulator."""
        if self._command_due.wait(TICK_S):
            with self._lock:
                self._command_due.clear()
                move = self._compute_move(_COMMAND_DURATION_S)
            self._command_rpc.send_move(*move)

    def fileno(self) -> int:
        return self._latest_image.fileno()

    def capture(self) -> Frame | None:
        for thread in self._threads:
            thread.raise_if_failed()
        if (latest := self._latest_image.pop()) is None:
            return None
        with self._lock:
            frame = self._build_frame(latest[0])
        return frame and replace(frame, age_s=time.perf_counter() - latest[1])

    def apply(self, reply: Reply) -> None:
        with self._lock:
            self._rate_adapter.handle_reply(reply)
            self._has_reply = True
            self._command_due.set()

    def close(self) -> None:
        for thread in self._threads:
            thread.stop()
        for resource in (self._image_rpc, self._command_rpc, self._latest_image):
            resource.close()
        super().close()
