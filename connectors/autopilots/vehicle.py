"""A camera and an autopilot as one frame source, under the handover state machine."""

import threading
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from holeshot.connectors.autopilots.autopilot import Autopilot, UnsafeSetupError
from holeshot.connectors.autopilots.command_sender import CommandSender
from holeshot.connectors.autopilots.handover import LEVELLING_DURATION_S, Handover
from holeshot.connectors.autopilots.vehicle_camera import TYPICAL_DELAY_S, CameraTiming, ImageSource
from holeshot.connectors.common.control_timeout import ControlTimeout
from holeshot.connectors.common.state_buffer import has_height, has_position, pop_samples_until
from holeshot.connectors.common.workers import TICK_S, Clock, create_port_poller
from holeshot.protocol import (
    Camera,
    Course,
    Frame,
    Hello,
    InputError,
    Odometry,
    Reply,
    Vehicle,
)
from holeshot.protocol.messages import ControlKind
from holeshot.simulators.stabiliser import Stabiliser

MIN_FPS = 10.0
_RESEND_INTERVAL_S = 0.04  # for an unchanged command
_STALL_TIMEOUT_S = 0.25
_RESPONSE_S = 0.06  # a typical airframe, including the link to its autopilot


@dataclass(frozen=True, slots=True)
class RealVehicleConfig:
    """Properties of the vehicle and the race that the autopilot cannot report."""

    camera: Camera | None = None
    camera_delay_s: float | None = None  # from exposure to arrival; None measures it
    course: Course | None = None
    vehicle: Vehicle | None = None
    dry_run: bool = False


def get_vehicle_limits(autopilot: Autopilot, camera_delay_s: float | None) -> Vehicle:
    return Vehicle(
        max_thrust_mps2=autopilot.curve.max_thrust_mps2,
        max_rates_radps=autopilot.max_rates_radps,
        stick_tilt_rad=0.35,
        stick_climb_mps=1.5,
        stick_yaw_radps=1.5,
        response_s=_RESPONSE_S + (TYPICAL_DELAY_S if camera_delay_s is None else camera_delay_s),
    )


class RealVehicle:
    """A `RealTimeSource` whose safety logic runs in `poll`, on its own thread.

    The vehicle is therefore made safe even if the client's control loop hangs.
    """

    def __init__(
        self,
        autopilot: Autopilot,
        capture_device: ImageSource,
        config: RealVehicleConfig,
        skipped: Counter[str],
        clock: Clock = time.perf_counter,
    ) -> None:
        if not config.dry_run:
            _require_safe_setup(autopilot, capture_device)
        self._autopilot = autopilot
        self._capture_device = capture_device
        self._config = config
        self._clock = clock
        self.skipped = skipped
        self.stopped = False
        self.handover = Handover()
        self._vehicle = config.vehicle or get_vehicle_limits(autopilot, config.camera_delay_s)
        self._hello = self._build_hello(autopilot.odometry_buffer.get_state_at(clock()))
        self._stabiliser = Stabiliser(self._vehicle)
        self._timeout = ControlTimeout(self._hello)
        self._timing = CameraTiming(capture_device.fps, config.camera_delay_s)
        self._sender = CommandSender(autopilot, self._vehicle, config.dry_run)
        self._lock = threading.Lock()
        self.worker = create_port_poller(autopilot.ports, self.poll)

    def _build_hello(self, state: Odometry | None) -> Hello:
        self._uses_height = has_height(state) and not self._autopilot.pilot_has_throttle
        accepted: dict[ControlKind, bool] = {
            "sticks": self._uses_height or self._autopilot.pilot_has_throttle,
            "rates": True,
            "attitude": True,
            "velocity": has_position(state) and self._uses_height,
        }
        return Hello(
            name=self._autopilot.title,
            camera=self._config.camera,
            vehicle=self._vehicle,
            course=self._config.course,
            fps=self._capture_device.fps,
            odometry=has_position(state),
            imu=bool(self._autopilot.imu),
            controls=tuple(kind for kind, is_accepted in accepted.items() if is_accepted),
            real_vehicle=True,
        )

    @property
    def done(self) -> bool:
        return self.stopped or self._capture_device.has_ended

    @property
    def camera_delay_s(self) -> float | None:
        """The configured or measured delay; None until it is measured."""
        return self._timing.delay_s

    def hello(self) -> Hello:
        return self._hello

    def fileno(self) -> int:
        return self._capture_device.fileno()

    def capture(self) -> Frame | None:
        self.worker.raise_if_failed()
        if (captured := self._capture_device.take_image()) is None:
            return None
        now_s = self._clock()
        states = self._autopilot.odometry_buffer
        with self._lock:
            captured_s = self._timing.add_image(captured, now_s)
            state = states.get_state_at(captured_s) if self._hello.odometry else None
            imu = pop_samples_until(self._autopilot.imu, captured_s) if self._hello.imu else ()
            overridden = self.handover.phase != "policy"
            is_pilot_flying = self.handover.phase == "pilot"
            pilot_rates = self._autopilot.get_pilot_rates() if is_pilot_flying else None
            measures_delay = overridden and self._timing.is_measuring
            samples = (
                states.get_samples_after(self._timing.attitude_time_s) if measures_delay else []
            )
        if measures_delay:  # never while the policy flies, where it would add latency
            self._timing.measure_delay(captured, samples)
        age_s = self._clock() - captured.capture_time_s
        extras = {"pilot_rates": np.array(pilot_rates.values, np.float32)} if pilot_rates else {}
        return Frame(
            captured.image,
            captured_s,
            state,
            imu,
            age_s=age_s,
            overridden=overridden,
            extras=extras,
        )

    def apply(self, reply: Reply) -> None:
        with self._lock:
            now_s = self._clock()
            self._timeout.handle_reply(reply, now_s)
            self._update(now_s, has_new_reply=True)

    def poll(self) -> None:
        with self._lock:
            now_s = self._clock()
            try:
                self._autopilot.poll(now_s)
            except Exception as error:
                self._update_handover(None, str(error), now_s)
                raise
            self._update(now_s, has_new_reply=False)

    def _find_fault(self, state: Odometry | None, now_s: float) -> str | None:
        if self.done:
            return "holeshot is stopping"
        if autopilot_fault := self._autopilot.get_blocking_fault(now_s):
            return autopilot_fault
        if state is None:
            return "no attitude from the autopilot"
        if self._hello.odometry and not has_position(state):
            return "the position is lost"
        if self._uses_height and not has_height(state):
            return "the height is lost"
        if self._timeout.get_control(now_s) is None:
            return (
                self._capture_device.fault_reason
                or self._timeout.cause
                or "no control from the bridge"
            )
        if self.handover.phase == "policy" and self._timing.is_frozen(now_s):
            return "the camera image is frozen"
        return None if self.handover.in_control else self._find_handover_fault(now_s)

    def _find_handover_fault(self, now_s: float) -> str | None:
        pairs_images_with_poses = self._hello.camera and (self._hello.odometry or self._hello.imu)
        if pairs_images_with_poses and self._timing.delay_s is None:
            return "the camera delay is not measured; yaw left and right for a few seconds"
        return self._autopilot.get_handover_fault(now_s)

    def _update(self, now_s: float, has_new_reply: bool) -> None:
        state = self._autopilot.get_state(now_s)
        handover = self.handover
        if handover.in_control and now_s - self._sender.sent_s > _STALL_TIMEOUT_S:
            handover.observe(None, True, "holeshot stalled, so the firmware has taken over")
        fault = self._find_fault(state, now_s)
        previous_phase = handover.phase
        self._update_handover(self._autopilot.get_switch_state(now_s), fault, now_s)
        if handover.phase != previous_phase and handover.phase == "policy":
            self._stabiliser = Stabiliser(self._vehicle)
            self._timing.reset_frozen_timeout(now_s)
        since_sent_s = now_s - self._sender.sent_s
        control = self._timeout.get_control(now_s)
        needs_updates = handover.phase == "hover" or (
            control and not self._timeout.is_constant(now_s)
        )
        is_due = since_sent_s >= (0.8 * TICK_S if needs_updates else _RESEND_INTERVAL_S)
        if not (has_new_reply or is_due or handover.phase != previous_phase):
            return
        dt_s = min(since_sent_s, _RESEND_INTERVAL_S)
        if handover.phase == "policy" and control and state:
            if not self._sender.send_native(control, state, now_s):
                self._sender.send_rates(self._stabiliser.compute_rates(control, state, dt_s), now_s)
        elif handover.phase == "hover":
            self._send_hover(state, dt_s, now_s)
        elif (
            handover.phase == "pilot"
            and self._autopilot.needs_setpoint_stream
            and state
            and not fault
        ):
            self._send_standby_setpoint(state, now_s)

    def _send_standby_setpoint(self, state: Odometry, now_s: float) -> None:
        """PX4 flies this setpoint from the mode change until it reports that change."""
        if not self._sender.hold_position(state, now_s):
            self._sender.send_rates(
                Stabiliser(self._vehicle).compute_braking_rates(state, 0.0), now_s
            )

    def _update_handover(self, switch: bool | None, fault: str | None, now_s: float) -> None:
        was_in_control = self.handover.in_control
        self.handover.observe(switch, self._autopilot.armed, fault)
        if was_in_control and self.handover.phase == "silent" and self._autopilot.armed:
            self._sender.send_final_command(now_s)

    def _send_hover(self, state: Odometry | None, dt_s: float, now_s: float) -> None:
        if self._sender.hold_position(state, now_s):
            return
        if not has_position(state) or self._autopilot.get_blocking_fault(now_s):
            can_level = state is not None and not self._autopilot.get_blocking_fault(now_s)
            self.handover.handle_hover_unavailable(now_s, can_level)
        if state and self.handover.phase == "hover":
            self._sender.send_rates(self._stabiliser.compute_braking_rates(state, dt_s), now_s)
        else:
            self._sender.send_final_command(now_s)

    def get_status(self) -> str:
        """Return who is in control and why; in a dry run, also the command that would be sent."""
        with self._lock:
            phase = self.handover.phase
            cause = self.handover.cause
            control = self._timeout.get_control(self._clock())
            state = self._autopilot.get_state(self._clock())
        message = {
            "pilot": f"PILOT, not ready: {cause}" if cause else "PILOT, ready for the handover",
            "policy": "POLICY",
            "hover": f"HOVER, take over: {cause}",
            "silent": f"SENDING NOTHING: {cause}",
        }[phase]
        if not self._config.dry_run:
            return message
        if control and state:
            rates = Stabiliser(self._vehicle).compute_rates(control, state, 0.0)
            command = self._sender.format_rates(rates)
            return f"dry run, {message}; would send {command}"
        return f"dry run, {message}"

    def close(self) -> None:
        """Hover briefly if holeshot is in control, then leave the vehicle to its firmware."""
        self.stopped = True
        deadline_s = time.perf_counter() + 4 * LEVELLING_DURATION_S
        while (
            self.worker.is_running and self.handover.in_control and time.perf_counter() < deadline_s
        ):
            time.sleep(TICK_S)
        self.worker.stop()
        with self._lock:
            if self.handover.in_control:
                self._sender.send_final_command(self._clock())


def _require_safe_setup(autopilot: Autopilot, capture_device: ImageSource) -> None:
    if autopilot.problems:
        raise UnsafeSetupError(autopilot.title, autopilot.problems)
    if not capture_device.is_live:
        raise InputError(
            f"{capture_device.name} is a recording, and cannot fly a vehicle; add --dry-run"
        )
    if capture_device.fps < MIN_FPS:
        raise InputError(
            f"{capture_device.name} delivers {capture_device.fps:g} fps; "
            f"a real vehicle needs {MIN_FPS:g} fps"
        )
