"""The subprocess side of ProcessExecutor, and the messages between the two."""

import mmap
import socket
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec
import numpy as np

from holeshot.bridge.channel import Channel
from holeshot.bridge.execution.policy_instance import InstanceInfo, PolicyInstance
from holeshot.bridge.flights import image_decoding
from holeshot.bridge.flights.events import PolicyOutput
from holeshot.policies import Insight
from holeshot.policies.registry import PolicySpec
from holeshot.protocol import Frame, Hello, InputError, PolicyError
from holeshot.protocol.headers import FrameHeader

_LOCKSTEP_INSIGHT_TIMEOUT_S = 1.0


class _Message(msgspec.Struct, tag=True, array_like=True):
    pass


class StartRequest(_Message):
    spec: PolicySpec
    hello: Hello
    airborne: bool


class ExportRequest(_Message):
    pass


class ImportRequest(_Message):
    state: bytes | None


class FrameRequest(_Message):
    header: FrameHeader
    payload: bytes | int  # or its size, if it is in the shared buffer
    has_new_buffer: bool  # the buffer's descriptor accompanies this message
    needs_insight: bool
    needs_cpu_time: bool
    due_s: float  # on `time.perf_counter()`, which all processes share


class CallResponse(_Message):
    error: str | None = None
    info: InstanceInfo | None = None
    state: bytes | None = None


class FrameResponse(_Message):
    output: PolicyOutput | None = None
    fault: str | None = None
    needs_restart: bool = False
    decode_s: float = 0.0
    cpu_s: float | None = None
    is_buffer_retained: bool = False  # the policy keeps the image: the buffer must not be reused
    has_insight: bool = False  # an InsightResponse follows


class InsightResponse(_Message):
    insight: Insight | None = None
    warning: str | None = None


ProcessRequest = StartRequest | ExportRequest | ImportRequest | FrameRequest
ProcessResponse = CallResponse | FrameResponse | InsightResponse


class InstanceServer:
    """Serves one flight's policy instance over a channel."""

    def __init__(self, connection: socket.socket, template: PolicyInstance | None = None) -> None:
        self.channel = Channel(connection, ProcessRequest)
        self._template = template
        self._instance: PolicyInstance | None = None
        self._buffer: mmap.mmap | None = None
        self._payload_reference: weakref.ref[np.ndarray] | None = None
        self._copies_payload = False  # set once the policy has retained an image
        self._insight_thread = ThreadPoolExecutor(1, "insight")
        self._insight_future: Future[Insight | None] | None = None
        self._insight_timeout_s = 0.0

    def start_instance(self, request: StartRequest) -> CallResponse:
        hello = request.hello
        self._insight_timeout_s = (
            _LOCKSTEP_INSIGHT_TIMEOUT_S if hello.lockstep else 0.25 / hello.fps
        )
        self._instance = self._instance or PolicyInstance(request.spec, hello, self._template)
        try:
            return CallResponse(info=self._instance.prepare(request.airborne))
        except PolicyError as error:
            return CallResponse(error=str(error))

    def handle_call(self, request: StartRequest | ExportRequest | ImportRequest) -> None:
        response = CallResponse()
        try:
            if isinstance(request, StartRequest):
                response = self.start_instance(request)
            elif isinstance(request, ExportRequest):
                response.state = self.instance.export_state()
            else:
                self.instance.import_state(request.state)
        except PolicyError as error:
            response.error = str(error)
        self.channel.send(response)

    def close(self) -> None:
        self.channel.close()
        self._insight_thread.shutdown(wait=False)

    @property
    def instance(self) -> PolicyInstance:
        assert self._instance
        return self._instance

    def handle_frame(self, request: FrameRequest) -> None:
        response = FrameResponse()
        started_cpu_s = time.process_time() if request.needs_cpu_time else None
        try:
            response.output = self.instance.act(self.decode_frame(request, response))
        except InputError as error:
            response.fault = str(error)
        except PolicyError as error:
            response.fault = str(error)
            response.needs_restart = True
        if started_cpu_s is not None:
            response.cpu_s = time.process_time() - started_cpu_s
        self.send_response(request, response)
        self.send_insight(response)

    def decode_frame(self, request: FrameRequest, response: FrameResponse) -> Frame:
        started_s = time.perf_counter()
        if request.has_new_buffer:
            with open(self.channel.descriptors.popleft(), "r+b", buffering=0) as file:
                self._buffer = mmap.mmap(file.fileno(), 0)
        if isinstance(request.payload, int):
            payload: np.ndarray = np.ndarray(request.payload, np.uint8, self._buffer)
        else:
            payload = np.frombuffer(request.payload, np.uint8).copy()
        if self._copies_payload:
            payload = payload.copy()
        elif isinstance(request.payload, int):
            self._payload_reference = weakref.ref(payload)
        frame = image_decoding.decode_frame(request.header, payload.data)
        response.decode_s = time.perf_counter() - started_s
        return frame

    def send_response(self, request: FrameRequest, response: FrameResponse) -> None:
        if self._payload_reference and self._payload_reference() is not None:
            response.is_buffer_retained = self._copies_payload = True
        self._payload_reference = None
        response.has_insight = request.needs_insight and response.output is not None
        self.channel.send(response)

    def send_insight(self, response: FrameResponse) -> None:
        if response.has_insight:
            self.channel.send(self._get_insight())

    def _get_insight(self) -> InsightResponse:
        """`insight()` runs on a thread, so that a slow or hung call cannot block the next frame."""
        timeout_s = 0.0 if self._insight_future else self._insight_timeout_s
        future = self._insight_future or self._insight_thread.submit(self.instance.get_insight)
        self._insight_future = None
        try:
            return InsightResponse(future.result(timeout_s))
        except TimeoutError:
            self._insight_future = future
            return InsightResponse()
        except PolicyError as error:
            return InsightResponse(warning=str(error))
