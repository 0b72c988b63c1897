"""The main loop of a policy process: one flight, or all flights of a policy with `act_batch`."""

import contextlib
import math
import selectors
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from holeshot.bridge.channel import receive_socket
from holeshot.bridge.execution.instance_server import (
    CallResponse,
    FrameRequest,
    FrameResponse,
    InstanceServer,
    StartRequest,
)
from holeshot.bridge.execution.policy_instance import PolicyInstance, generate_blank_frames
from holeshot.protocol import Frame, InputError, PolicyError

MAX_BATCH_SIZE = 64
# A frame waits for the running batch and then for its own, and both must fit in a budget.
_MAX_BATCH_S = 0.005
_MAX_SLOWDOWN = 1.5  # a slower model may still batch, up to this multiple of one frame's time
_IPC_OVERHEAD_S = 0.00004  # this process's time per frame, without the policy
_TIMING_REPEATS = 3


def serve_policy(control: socket.socket) -> None:
    """Serve the connections that arrive on `control`. The supervisor kills this process."""
    sys.setswitchinterval(0.0005)  # the longest that another thread holds the GIL against `act`
    with contextlib.suppress(EOFError, OSError):
        server = InstanceServer(receive_socket(control))
        while not (requests := server.channel.receive()):
            pass
        [request] = requests
        response = server.start_instance(request)
        if response.info and response.info.is_batched:
            BatchServer(control, server, request, response).serve()
        server.channel.send(response)
        while True:
            for request in server.channel.receive():
                if isinstance(request, FrameRequest):
                    server.handle_frame(request)
                else:
                    server.handle_call(request)


class BatchServer:
    """Runs the waiting frames of all flights together, earliest deadline first."""

    def __init__(
        self,
        control: socket.socket,
        first_server: InstanceServer,
        request: StartRequest,
        response: CallResponse,
    ) -> None:
        assert response.info
        self._control = control
        self._template = first_server.instance
        self._max_batch_size, frame_cost_s = _profile_batches(self._template, request)
        self._frame_cost_s = frame_cost_s + _IPC_OVERHEAD_S
        self._waiting_requests: dict[InstanceServer, FrameRequest] = {}
        self._loader = ThreadPoolExecutor(1, "loader")  # so that `start` delays no other flight
        self._selector = selectors.DefaultSelector()
        self._selector.register(control, selectors.EVENT_READ)
        self._selector.register(first_server.channel.connection, selectors.EVENT_READ, first_server)
        self._send_start_response(first_server, response)

    def serve(self) -> None:
        while True:
            for key, _ in self._selector.select(0 if self._waiting_requests else None):
                if key.data is None:
                    server = InstanceServer(receive_socket(self._control), self._template)
                    self._selector.register(server.channel.connection, selectors.EVENT_READ, server)
                else:
                    self._read_requests(key.data)
            if self._waiting_requests:
                self._run_batch()

    def _read_requests(self, server: InstanceServer) -> None:
        try:
            for request in server.channel.receive():
                if isinstance(request, FrameRequest):
                    self._waiting_requests[server] = request
                elif isinstance(request, StartRequest):
                    self._loader.submit(self._start_instance, server, request)
                else:
                    server.handle_call(request)
        except EOFError, OSError:
            self._selector.unregister(server.channel.connection)
            self._waiting_requests.pop(server, None)
            server.close()

    def _start_instance(self, server: InstanceServer, request: StartRequest) -> None:
        self._send_start_response(server, server.start_instance(request))

    def _send_start_response(self, server: InstanceServer, response: CallResponse) -> None:
        if response.info:
            response.info = replace(response.info, is_batched=True, frame_cost_s=self._frame_cost_s)
        with contextlib.suppress(OSError):  # the flight has ended
            server.channel.send(response)

    def _run_batch(self) -> None:
        now_s = time.perf_counter()
        waiting = self._waiting_requests
        # Overdue frames come after the others, and lockstep frames have an infinite deadline.
        servers = sorted(
            waiting, key=lambda each: (waiting[each].due_s < now_s, waiting[each].due_s)
        )
        if waiting[servers[0]].due_s == math.inf:
            # A batch's size can change rounding, so lockstep runs alone and is repeatable.
            with contextlib.suppress(OSError):
                servers[0].handle_frame(waiting.pop(servers[0]))
            return
        servers = [each for each in servers if waiting[each].due_s < math.inf]
        responses = {server: FrameResponse() for server in servers[: self._max_batch_size]}
        self._act(responses)
        for server, response in responses.items():
            with contextlib.suppress(OSError):
                server.send_response(waiting[server], response)
        for server, response in responses.items():
            del waiting[server]
            with contextlib.suppress(OSError):
                server.send_insight(response)

    def _act(self, responses: dict[InstanceServer, FrameResponse]) -> None:
        frames: dict[InstanceServer, Frame] = {}
        for server, response in responses.items():
            try:
                frames[server] = server.decode_frame(self._waiting_requests[server], response)
            except InputError as error:
                response.fault = str(error)
        if not frames:
            return
        instances = [server.instance for server in frames]
        outcomes = PolicyInstance.act_batch(instances, list(frames.values()))
        for server, outcome in zip(frames, outcomes, strict=True):
            if isinstance(outcome, PolicyError):
                responses[server].fault = str(outcome)
                responses[server].needs_restart = True
            else:
                responses[server].output = outcome


def _profile_batches(template: PolicyInstance, request: StartRequest) -> tuple[int, float]:
    """Warm up each power of two. Return the largest fast enough size, and its time per frame."""
    instances: list[PolicyInstance] = []
    frames: list[Frame] = []
    durations_s: dict[int, float] = {}
    for size in (1 << power for power in range(MAX_BATCH_SIZE.bit_length())):
        try:
            while len(instances) < size:
                instances.append(PolicyInstance(request.spec, request.hello, template))
                instances[-1].start()
                frames.append(next(generate_blank_frames(request.hello)))
        except PolicyError:
            break
        duration_s = math.inf
        for _ in range(_TIMING_REPEATS):
            started_s = time.perf_counter()
            PolicyInstance.act_batch(instances, frames)
            duration_s = min(duration_s, time.perf_counter() - started_s)
        if durations_s and duration_s > max(_MAX_BATCH_S, _MAX_SLOWDOWN * durations_s[1]):
            break
        durations_s[size] = duration_s
    size = max(durations_s, default=1)
    return size, durations_s.get(size, 0.0) / size
