"""The client's state for one flight. Client and AsyncClient add the waiting."""

import logging
import math
import time
from collections import deque
from dataclasses import dataclass, replace

from holeshot.clients.address import Address
from holeshot.clients.connection import Buffer, Connection
from holeshot.clients.frames import check_frame, copy_frame_arrays, has_extra_arrays
from holeshot.clients.handshake import HandshakeResult, is_fast_link, open_flight
from holeshot.clients.image_encoder import EncodingMode, ImageEncoder
from holeshot.clients.imu_outbox import ImuOutbox
from holeshot.clients.link_monitor import LinkMonitor
from holeshot.clients.reconnect import Reconnector
from holeshot.clients.shared_memory import SharedMemoryWriter
from holeshot.clients.watchdog import Watchdog
from holeshot.protocol import Frame, Hello, InputError, LinkError, ProtocolError, Reply
from holeshot.protocol.arrays import pack_arrays
from holeshot.protocol.framing import Header, pack_frame_header

log = logging.getLogger("holeshot.clients")

REPLY_TIMEOUT_S = 1.0  # past a frame's deadline, after which the connection counts as lost
_SHARED_MEMORY_WINDOW = 3
_MAX_LOST_FRAMES = 2  # datagram frames that may stay unanswered, as before a pause of the camera
_ALLOCATION_POLL_S = 0.001
_COPY_BYTES_PER_S = 2e9  # into newly allocated memory


@dataclass(slots=True)
class _UnsentFrame:
    id: int
    frame: Frame
    capture_time_s: float
    owns_arrays: bool = False


class Session:
    """Sends frames, matches replies, and reconnects. Only the constructor and `close` block."""

    def __init__(self, url: str, hello: Hello, encoding: EncodingMode) -> None:
        if encoding not in ("auto", "raw", "jpeg"):
            raise InputError(f"there is no encoding {encoding!r}; use auto, raw or jpeg")
        self._address = Address.parse(url)
        uses_shared_memory = self._address.scheme == "shm"
        if encoding == "auto" and (hello.lockstep or uses_shared_memory):
            encoding = "raw"
        hello = replace(hello, resumable=not hello.lockstep)
        handshake = open_flight(self._address, hello)
        budget_s = handshake.welcome.budget_s
        self.budget_s = math.inf if hello.lockstep else budget_s
        self.jitter_s = handshake.jitter_s
        self.next_gate: int | None = None
        self.notices: deque[str] = deque(maxlen=100)
        self.frame_count = 0
        self.watchdog = Watchdog(hello, self.budget_s)
        self._hello = replace(hello, budget_s=budget_s)
        self._encoder = ImageEncoder(
            encoding,
            hello.fps,
            is_fast_link=encoding == "auto" and is_fast_link(handshake),
            is_loopback=self._address.is_loopback,
            jitter_s=handshake.jitter_s,
        )
        # The maximum number of unanswered frames; more would only add queueing delay.
        self._send_window = 2 + math.ceil(budget_s * hello.fps)
        self._shared_memory: SharedMemoryWriter | None = None
        if uses_shared_memory:
            self._send_window = _SHARED_MEMORY_WINDOW
            self._shared_memory = SharedMemoryWriter(_SHARED_MEMORY_WINDOW)
            if camera := hello.camera:
                self._reserve_shared_memory(camera.width * camera.height * 3, block=True)
        self._unsent_frame: _UnsentFrame | None = None  # only the newest frame waits
        self._imu = ImuOutbox()
        self._unobserved_replies: deque[tuple[Reply, float]] = deque(maxlen=16)
        self._reconnector: Reconnector | None = None
        self._use_connection(handshake)

    def _use_connection(self, handshake: HandshakeResult) -> None:
        welcome = handshake.welcome
        self.connection: Connection | None = handshake.connection
        self.flight = welcome.flight
        self.policy = welcome.policy
        self.bridge = welcome.bridge
        self.round_trip_s = handshake.round_trip_s
        self.link_monitor = LinkMonitor(handshake.round_trip_s, time.perf_counter())
        self._resume_token = welcome.resume_token
        self._encoder.max_downscale = welcome.max_downscale
        self._encoder.max_payload_bytes = handshake.connection.preferred_payload_bytes
        # Each frame's id, when it was sent, and the count of IMU samples up to it.
        self._unanswered: deque[tuple[int, float, int]] = deque()
        if handshake.notice:
            self._add_notice(handshake.notice)

    def submit_frame(self, frame: Frame) -> int:
        """Send `frame`, or queue it in place of an older one, and return its id."""
        now_s = time.perf_counter()
        capture_time_s = now_s - frame.age_s
        check_frame(frame)
        if self.connection is None and self._reconnector is None:
            raise LinkError(f"the flight at {self._address} has ended")
        frame_id = self.frame_count = self.frame_count + 1
        if frame.imu:
            self._imu.add_samples(frame.imu)
        self._unsent_frame = None
        if not self._send_frame(frame_id, frame, capture_time_s):
            self._unsent_frame = _UnsentFrame(frame_id, frame, capture_time_s)
        self.watchdog.add_frame(frame_id, capture_time_s, frame.odometry, now_s, frame.captured_s)
        self._observe_replies()  # here, so that it overlaps with the bridge's work
        return frame_id

    def skip_frame(self, frame: Frame) -> None:
        """Send the IMU samples of a frame that cannot be sent with the next frame."""
        self._imu.add_samples(frame.imu)

    def poll(self, readable: bool = True) -> Reply | None:
        """Return the next reply: the bridge's, or the watchdog's if a frame is due."""
        if connection := self.connection:
            try:
                if readable and not connection.inbox:
                    connection.read_messages()
                while connection.inbox:
                    if reply := self._handle_message(connection.inbox.popleft()):
                        return reply
                self._flush(connection)
            except OSError as error:
                self._handle_disconnect(error)
        elif self._reconnector and (handshake := self._reconnector.take_result()):
            self._reconnector = None
            self._use_connection(handshake)
            outcome = "resumed" if handshake.welcome.resumed else "started a new policy in"
            self._add_notice(f"reconnected to {self._address}, and {outcome} flight {self.flight}")
        unsent = self._unsent_frame
        if unsent and self._send_frame(unsent.id, unsent.frame, unsent.capture_time_s):
            self._unsent_frame = None
        reconnector = self._reconnector
        cause = reconnector.cause if reconnector else "no reply came from the bridge in time"
        return self.watchdog.expire_frame(time.perf_counter(), self.policy, cause)

    @property
    def pending_frame_count(self) -> int:
        """The number of frames that have no reply yet."""
        return len(self.watchdog.deadlines)

    @property
    def wake_s(self) -> float:
        """When to poll again, if no socket has become ready by then."""
        due_s = self.watchdog.deadlines.next_due_s
        if connection := self.connection:
            if connection.inbox:
                return 0.0
            if connection.unsent:
                return due_s - connection.count_borrowed_bytes() / _COPY_BYTES_PER_S
            if self._unsent_frame and self._shared_memory and self._shared_memory.is_allocating:
                return min(due_s, time.perf_counter() + _ALLOCATION_POLL_S)
        return due_s

    def copy_pending_buffers(self) -> None:
        """Copy unsent pixels, so that the caller may reuse its image's memory."""
        if self.connection and self.connection.unsent:
            self.connection.copy_pending_buffers()
        unsent = self._unsent_frame
        if unsent is None or unsent.owns_arrays:
            return
        due_s = unsent.capture_time_s + self.budget_s
        copy_s = unsent.frame.image.nbytes / _COPY_BYTES_PER_S
        if self.connection and time.perf_counter() + copy_s < due_s:
            # Even a read-only array may be a view of a buffer that the caller reuses.
            unsent.frame = copy_frame_arrays(unsent.frame)
            unsent.owns_arrays = True
        else:
            self._unsent_frame = None

    def _flush(self, connection: Connection) -> None:
        if connection.unsent:
            connection.flush()
            if time.perf_counter() >= self.wake_s:  # later, the copy would overrun the deadline
                connection.copy_pending_buffers()
        timeout_s = self.budget_s + REPLY_TIMEOUT_S
        is_waiting = len(self._unanswered) > (0 if connection.is_reliable else _MAX_LOST_FRAMES)
        if is_waiting and time.perf_counter() - self._unanswered[0][1] > timeout_s:
            raise TimeoutError(f"no reply within {REPLY_TIMEOUT_S:g} s of a deadline")

    def _send_frame(self, frame_id: int, frame: Frame, capture_time_s: float) -> bool:
        """Return False if the frame must wait."""
        connection = self.connection
        if not connection or connection.unsent:
            return False
        if connection.is_reliable and len(self._unanswered) >= self._send_window:
            return False
        height, width, _ = frame.image.shape
        header: Header = {
            "type": "frame",
            "id": frame_id,
            "width": width,
            "height": height,
            "captured_s": frame.captured_s,
        }
        payload = self._encode_payload(frame, header)
        if payload is None:
            return False
        if frame.odometry:
            header["odometry"] = frame.odometry
        if frame.overridden:
            header["overridden"] = True
        if self._imu.samples:
            header["imu_index"], header["imu"] = self._imu.take_unsent()
            if not connection.is_reliable:
                self._imu.rewind()
        next_gate = self.next_gate if frame.next_gate is None else frame.next_gate
        if next_gate is not None:
            header["next_gate"] = next_gate
        monitor = self.link_monitor
        now_s = header["sent_s"] = time.perf_counter()
        header["age_s"] = now_s - capture_time_s
        packed_header = pack_frame_header(header, sum(map(len, payload)))
        try:
            if monitor.is_degraded:  # ahead of the frame, for an exact round trip
                self._ping_if_due(connection)
            monitor.sent_bytes += connection.send_packed(packed_header, *payload)
            self._unanswered.append((frame_id, now_s, self._imu.total_count))
            self._ping_if_due(connection)
        except OSError as error:
            self._handle_disconnect(error)
        return True

    def _encode_payload(self, frame: Frame, header: Header) -> list[Buffer] | None:
        """Return the payload, and describe it in `header`. None if shared memory is not ready."""
        image = frame.image
        has_arrays = has_extra_arrays(frame)
        if self._shared_memory:
            buffers: list[memoryview] = []
            if has_arrays:
                header["arrays"], buffers = pack_arrays(frame, image.nbytes)
            if not self._reserve_shared_memory(image.nbytes + sum(map(len, buffers))):
                return None
            if self._shared_memory:  # unless the allocation failed
                header["shared"] = self._shared_memory.write_image(image, buffers)
                return []
        header["encoding"], pixels, downscale = self._encoder.encode_image(header["id"], image)
        if downscale > 1:
            header["downscale"] = downscale
        if not has_arrays:
            return [pixels]
        header["arrays"], buffers = pack_arrays(frame, len(pixels))
        return [pixels, *buffers]

    def _reserve_shared_memory(self, image_bytes: int, *, block: bool = False) -> bool:
        """Return False while slots are being allocated. If that fails, use the socket."""
        assert self._shared_memory
        try:
            return self._shared_memory.reserve(image_bytes, block=block or self._hello.lockstep)
        except OSError as error:
            self._shared_memory.close()
            self._shared_memory = None
            self._add_notice(f"cannot allocate shared memory ({error}); sending pixels over TCP")
            return True

    def _ping_if_due(self, connection: Connection) -> None:
        monitor = self.link_monitor
        now_s = time.perf_counter()
        if monitor.is_ping_due(now_s):
            packet_counts = connection.get_packet_counts()
            encoding = self._encoder.description
            monitor.update_statistics(now_s, connection.transport, encoding, packet_counts)
            connection.send(monitor.create_ping(time.perf_counter()))

    def _observe_replies(self) -> None:
        while self._unobserved_replies:
            reply, uplink_s = self._unobserved_replies.popleft()
            self.link_monitor.observe_reply(reply, uplink_s)
            self._encoder.observe_transfer(reply.frame_id, uplink_s - self.round_trip_s / 2)

    def _handle_message(self, message: Header | Reply) -> Reply | None:
        if isinstance(message, Reply):
            return self._handle_reply(message)
        kind = message["type"]
        if kind == "pong":
            self.link_monitor.observe_pong(message, time.perf_counter())
        elif kind == "congestion":
            self._encoder.observe_throughput(message["bytes_per_s"])
        elif kind == "notice":
            self._add_notice(str(message.get("text")))
        elif kind == "error":
            self._disconnect()
            raise ProtocolError(f"{self._address} ended the flight: {message.get('cause')}")
        return None

    def _handle_reply(self, reply: Reply) -> Reply | None:
        unanswered = self._unanswered
        imu_count = None
        while unanswered and unanswered[0][0] <= reply.frame_id:
            imu_count = unanswered.popleft()[2]
        if imu_count is None:  # a repeated or reordered datagram
            return None
        if imu_count:
            self._imu.confirm(imu_count)
        self.policy = reply.policy
        if reply.next_gate is not None:
            self.next_gate = reply.next_gate
        self._unobserved_replies.append((reply, reply.stages_s.get("uplink", 0.0)))
        return self.watchdog.accept_reply(reply, time.perf_counter())

    def _add_notice(self, text: str) -> None:
        self.notices.append(text)
        log.warning("%s", text)

    def _handle_disconnect(self, error: OSError) -> None:
        self._disconnect()
        cause = f"lost the bridge at {self._address}: {error}"
        if self._hello.lockstep:  # a new policy instance would not repeat the run
            raise LinkError(cause) from None
        self._add_notice(cause)
        self._imu.rewind()
        self._encoder.observe_disconnect(is_timeout=isinstance(error, TimeoutError))
        hello = replace(
            self._hello, policy=self.policy, airborne=True, resume_token=self._resume_token or None
        )
        self._reconnector = Reconnector(self._address, hello, cause)

    def close(self) -> None:
        """End the flight, so that the bridge does not keep it for a reconnect."""
        if self.connection and self._resume_token:
            self.connection.send_goodbye()
        self._disconnect()

    def _disconnect(self) -> None:
        for resource in (self.connection, self._reconnector, self._shared_memory):
            if resource:
                resource.close()
        self.connection = None
        self._reconnector = None
