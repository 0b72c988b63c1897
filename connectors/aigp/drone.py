"""The AI Grand Prix drone as a frame source."""

import math
import threading
import time
from collections import Counter
from dataclasses import replace

from holeshot.connectors.aigp.config import AigpConfig, create_vehicle, multiply_axes
from holeshot.connectors.aigp.reassembly import TrackReassembler, VideoReassembler
from holeshot.connectors.aigp.signs import SignCheck, SignCorrection
from holeshot.connectors.aigp.telemetry import AigpTelemetry, RaceStatus, parse_race_status
from holeshot.connectors.common.gate_transforms import (
    get_height_offset_m,
    translate_gates,
    translate_point,
)
from holeshot.connectors.common.mavlink import MavlinkLink, Message, mavlink
from holeshot.connectors.common.ports import Port
from holeshot.connectors.common.rate_command import RaceProgress, RateCommandAdapter
from holeshot.connectors.common.state_buffer import pop_samples_until
from holeshot.connectors.common.workers import (
    Clock,
    LatestValueQueue,
    create_port_poller,
    wait_for_ports,
)
from holeshot.protocol import (
    Camera,
    Course,
    Frame,
    Hello,
    InputError,
    LinkError,
    Pose,
    Reply,
)
from holeshot.protocol.jpeg import decode_jpeg
from holeshot.protocol.messages import CONTROL_KINDS
from holeshot.protocol.rotations import convert_ned_vector, quaternion_to_euler
from holeshot.protocol.units import Vector

CAMERA = Camera(640, 360, 320, 320, 319.5, 179.5, tilt_rad=math.radians(20))
FPS = 30.0
_RESET_COMMAND = 31000
_RACE_STATUS_TYPE = b"\1"
_TRACK_CHUNK_TYPE = b"\2"
_MIN_COMMAND_PERIOD_S = 0.0105  # the rules require under 100 commands per second
_MAX_COMMAND_PERIOD_S = 0.1
_MESSAGE_TIMEOUT_S = 10.0
_CLOCK_RESTART_S = 0.5  # a timestamp this much older than the newest marks a reset


class AigpDrone:
    """A `RealTimeSource`. It sends no commands and returns no frames until the race starts.

    If the camera contradicts the configured signs, the flight ends with `sign_correction` set.
    """

    def __init__(
        self,
        control: Port,
        video: Port,
        config: AigpConfig,
        skipped: Counter[str],
        clock: Clock = time.perf_counter,
    ) -> None:
        self._link = MavlinkLink(control, skipped)
        self._video = video
        self._config = config
        self._clock = clock
        self.skipped = skipped
        self.stopped = False
        self.progress = RaceProgress()
        self._vehicle = config.vehicle or create_vehicle(config.curve)
        self.sign_correction: SignCorrection | None = None
        self._sign_check = SignCheck(CAMERA)
        self._telemetry = AigpTelemetry(config.gyro_signs, skipped)
        self._video_reassembler = VideoReassembler(skipped)
        self._track_reassembler = TrackReassembler(skipped)
        self._latest_jpeg: LatestValueQueue[tuple[bytes, float, float]] = LatestValueQueue()
        self._lock = threading.Lock()
        self._has_video = False
        self._is_armed = False
        self._is_reset_pending = False
        self._has_flown = False
        self._has_new_reply = False
        self._command_radps: Vector = (0.0, 0.0, 0.0)
        self._last_message_s = self._last_command_s = self._last_arm_request_s = -math.inf
        self._wait_for_simulator()
        self._hello = self._build_hello()
        self._rate_adapter = RateCommandAdapter(self._hello, config.curve, clock)
        self.worker = create_port_poller((control, video), self.poll)

    def _wait_for_simulator(self) -> None:
        config = self._config
        self._wait_until_ready(config.wait_s)
        if config.reset and self._telemetry.time_s > 2 * _CLOCK_RESTART_S:
            # The previous pose and status keep arriving until the clock restarts.
            self._is_reset_pending = True
            self._track_reassembler.gates = None
            self._link.send_command(_RESET_COMMAND)
            self._wait_until_ready(max(config.wait_s, _MESSAGE_TIMEOUT_S))
        end_s = time.perf_counter() + config.track_wait_s
        while self._track_reassembler.gates is None and time.perf_counter() < end_s:
            self._wait_and_poll()

    def _wait_until_ready(self, timeout_s: float) -> None:
        end_s = time.perf_counter() + timeout_s
        while problem := self._get_startup_problem():
            if time.perf_counter() > end_s:
                raise LinkError(problem)
            self._wait_and_poll()

    def _wait_and_poll(self) -> None:
        wait_for_ports((self._link.port, self._video))
        self.poll()

    def _get_startup_problem(self) -> str | None:
        address = self._link.port.name
        status = self._telemetry.status
        if self._last_message_s == -math.inf:
            return f"no MAVLink came on UDP {address}; start the AI Grand Prix simulator"
        if status is None:
            return (
                f"MAVLink came on UDP {address}, but no race status; load a race. For a real "
                "vehicle, use `holeshot connect mavlink`"
            )
        if self._is_reset_pending:
            return "the simulator did not reset; restart the race in its window"
        if status.is_finished and not self._config.reset:
            return "the simulator's race is already finished; restart it, or add --reset"
        if not self._has_video:
            return f"no video came on UDP {self._video.name}; check the port and any firewall"
        if len(self._telemetry.imu) < 3:  # by then ODOMETRY has come, if it is sent
            return f"no IMU data came on UDP {address}; check the port and any firewall"
        return None

    def _build_hello(self) -> Hello:
        config = self._config
        course = config.course
        if (gates := self._track_reassembler.gates) and not course:
            course = Course(gates, prior_error_m=0.3, speed_mps=config.speed_mps)
        start = course.start if course and course.start else Pose((0.0, 0.0, 0.0))
        if pad := self._telemetry.odometry.get_state_at(self._telemetry.time_s):
            start = Pose(pad.position_m, quaternion_to_euler(pad.world_from_body)[2])
        height_offset_m = get_height_offset_m(course.gates if course else (), start.position_m)
        self._lift_m = (0.0, 0.0, height_offset_m)
        self.progress.gates_total = self._track_reassembler.count
        if course:
            start = replace(start, position_m=translate_point(start.position_m, self._lift_m))
            gates = translate_gates(course.gates, self._lift_m)
            course = replace(course, gates=gates, start=start, end_m=None)
            self.progress.gates_total = len(course.gates) * course.laps
        has_odometry = config.odometry and pad is not None
        return Hello(
            name="AI Grand Prix",
            camera=CAMERA,
            vehicle=self._vehicle,
            course=course,
            fps=FPS,
            odometry=has_odometry,
            controls=CONTROL_KINDS if has_odometry else ("sticks", "rates"),
            imu=True,
        )

    @property
    def _is_racing(self) -> bool:
        status = self._telemetry.status
        return status is not None and self._telemetry.has_race_started and not status.is_finished

    @property
    def done(self) -> bool:
        return self.stopped or self.progress.is_over

    def hello(self) -> Hello:
        return self._hello

    def fileno(self) -> int:
        return self._latest_jpeg.fileno()

    def get_status(self) -> str:
        return str(self.progress) if self._is_racing else "waiting for the start"

    def capture(self) -> Frame | None:
        self.worker.raise_if_failed()
        if self._clock() - self._last_message_s > _MESSAGE_TIMEOUT_S:
            raise LinkError(f"the simulator stopped sending on UDP {self._link.port.name}")
        if (latest := self._latest_jpeg.pop()) is None:
            return None
        jpeg, captured_s, arrived_s = latest
        try:
            image = decode_jpeg(jpeg)
        except InputError:
            self.skipped["undecodable frames"] += 1
            return None
        with self._lock:
            state = self._telemetry.odometry.get_state_at(captured_s)
            imu = pop_samples_until(self._telemetry.imu, captured_s)
        if correction := self._sign_check.add_image(captured_s, image):
            self.sign_correction = correction
            self.progress.reason = "the camera contradicts the signs of the rates or the gyro"
        if not self._hello.odometry:
            state = None
        state = state and replace(state, position_m=translate_point(state.position_m, self._lift_m))
        age_s = self._clock() - arrived_s
        return Frame(image, captured_s, state, imu, self.progress.gates_passed, age_s=age_s)

    def apply(self, reply: Reply) -> None:
        with self._lock:
            self._rate_adapter.handle_reply(reply)
            self._has_flown |= self._is_racing and reply.status == "ok"
            self._has_new_reply = True
            self._send_command(self._clock())

    def poll(self) -> None:
        with self._lock:
            now_s = self._clock()
            for message in self._link.receive():
                self._last_message_s = now_s
                self._handle_message(message.get_type(), message)
            self._read_video(now_s)
            self._link.send_heartbeat_if_due(now_s)
            # Real vehicles use this port too, so only a sender of race status is armed. Some
            # builds never report that they are armed.
            needs_arming = self._telemetry.status and not (self._is_armed or self._has_flown)
            if needs_arming and now_s - self._last_arm_request_s > 0.5:
                self._last_arm_request_s = now_s
                self._link.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
            self._send_command(now_s)

    def _read_video(self, now_s: float) -> None:
        captured_s = self._telemetry.time_s - self._config.camera_delay_s  # video has its own clock
        for _ in range(1024):
            if not (datagram := self._video.read()):
                return
            if completed := self._video_reassembler.add(datagram, captured_s):
                self._has_video = True
                if self._is_racing:
                    self._latest_jpeg.put((*completed, now_s))

    def _handle_message(self, kind: str, message: Message) -> None:
        if kind == "HIGHRES_IMU":
            self._detect_reset(message.time_usec / 1e6)
            telemetry = self._telemetry
            telemetry.add_imu(message, is_at_rest=not self._has_flown)
            if self._has_flown:
                self._sign_check.add_rates(
                    message.time_usec / 1e6, telemetry.gyro_radps, self._command_radps
                )
        elif kind == "ODOMETRY":
            self._detect_reset(message.time_usec / 1e6)
            self._telemetry.add_odometry(message)
        elif kind == "HEARTBEAT":
            self._link.set_target(message)
            self._is_armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
        elif kind == "DATA_TRANSMISSION_HANDSHAKE":
            self._track_reassembler.announce(message.width, message.packets)
        elif kind == "ENCAPSULATED_DATA":
            data = bytes(message.data)
            if data.startswith(_RACE_STATUS_TYPE):
                self._handle_race_status(parse_race_status(data))
            elif data.startswith(_TRACK_CHUNK_TYPE):
                self._track_reassembler.add(message.seqnr, data)

    def _detect_reset(self, stamp_s: float) -> None:
        if stamp_s < self._telemetry.time_s - _CLOCK_RESTART_S:
            self._telemetry = AigpTelemetry(self._config.gyro_signs, self.skipped)
            self._is_reset_pending = False
            self._latest_jpeg.pop()

    def _handle_race_status(self, status: RaceStatus) -> None:
        self._detect_reset(status.now_s)
        self._telemetry.add_status(status)
        progress = self.progress
        if progress.is_over:
            return
        if self._has_flown and not self._telemetry.has_race_started:
            progress.reason = "the race was reset"
        elif self._has_flown and status.is_finished:
            progress.gates_total = progress.gates_total or status.active_gate
            progress.gates_passed = progress.gates_total
            progress.time_s = status.last_gate_s
            progress.finished = True
        else:
            progress.gates_passed = min(status.active_gate, 2**31)

    def _send_command(self, now_s: float) -> None:
        telemetry = self._telemetry
        if not (self._has_flown and telemetry.has_race_started):
            return
        has_changed = self._has_new_reply or self._rate_adapter.needs_updates
        period_s = _MIN_COMMAND_PERIOD_S if has_changed else _MAX_COMMAND_PERIOD_S
        if now_s - self._last_command_s < period_s:
            return
        states = telemetry.odometry if self._hello.odometry else telemetry.imu_attitudes
        if state := states.get_state_at(telemetry.time_s):
            self._last_command_s = now_s
            self._has_new_reply = False
            rates_frd, throttle = self._rate_adapter.compute_command(state, telemetry.time_s)
            self._command_radps = convert_ned_vector(*rates_frd)
            sent_rates = multiply_axes(rates_frd, self._config.get_rate_gains())
            self._link.send_rates(sent_rates, throttle, self._config.rate_mask)

    def close(self) -> None:
        """Brake first, since the simulator keeps applying the last command."""
        with self._lock:
            self._rate_adapter.start_braking()
        if self._has_flown and self.worker.is_running:
            time.sleep(1.0)
        self.worker.stop()
        self._latest_jpeg.close()
