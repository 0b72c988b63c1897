"""The flight modes: race, coast after a takeover, brake, search or hover."""

import enum
import math

from holeshot.policies.gates import vectors
from holeshot.policies.gates.control.controller import Prediction
from holeshot.policies.gates.control.system_identification import MAX_STEP_S
from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.planning.camera_pointing import CameraPointing
from holeshot.policies.gates.planning.gate_search import GateSearch
from holeshot.policies.gates.planning.horizon import RecedingHorizon
from holeshot.policies.gates.planning.limits import Performance
from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.gates.vectors import ZERO, Motion, State
from holeshot.protocol import Camera, Course, Hello
from holeshot.protocol.units import Vector

_HOVER_SPEED_MPS = 0.3
_MIN_COAST_S = 0.07  # a few frames of detections before the first plan
_OVERDUE_S = 0.25
_TRACKED_WITHIN_S = 0.25
_COAST_FADE_S = 0.5
_MIN_PASSING_MPS = 1.0
_MIN_VISIBLE_RANGE_SIZES = 1.2  # nearer than this, a gate exceeds the field of view


class FlightMode(enum.Enum):
    STARTING = enum.auto()
    COASTING = enum.auto()  # continues the previous motion until detections arrive
    CLEARING = enum.auto()  # exits along the axis of a gate that is too near to detect
    RACING = enum.auto()
    DETOUR = enum.auto()  # flies to a search viewpoint
    BRAKING = enum.auto()
    HOVERING = enum.auto()


class FlightStateMachine(Stateful):
    state_fields = (
        "horizon",
        "search",
        "mode",
        "notice",
        "has_stopped",
        "_camera_pointing",
        "_hold_m",
        "_coast_mps2",
        "_coast_s",
        "_pass_index",
        "_now_s",
        "_started_airborne",
    )

    def __init__(self, hello: Hello, course: Course, camera: Camera, gate_map: GateMap) -> None:
        self.horizon = RecedingHorizon(course, hello.vehicle, camera, gate_map)
        self.mode = FlightMode.STARTING
        self.notice: str | None = None
        self._map = gate_map
        self._course = course
        self._started_airborne = hello.airborne
        self._pass_count = course.laps * len(course.gates)
        self._camera_pointing = CameraPointing(camera, gate_map, self._pass_count)
        self.search = GateSearch(gate_map, len(course.gates), camera)
        self._hold_m = ZERO  # while braking, only its z is used
        self._coast_mps2 = ZERO
        self._coast_s = 0.0
        self._pass_index = 0
        self._now_s = -math.inf
        self.has_stopped = False  # since the current fault began

    def get_path_m(self) -> tuple[Vector, ...]:
        return (
            self.horizon.planner.get_path_m()
            if self.mode in (FlightMode.RACING, FlightMode.DETOUR)
            else ()
        )

    def update(
        self,
        state: State,
        prediction: Prediction,
        performance: Performance,
        shift_m: Vector,
        now_s: float,
        dt_s: float,
        pass_index: int,
        fault_reason: str | None,
    ) -> tuple[Motion, Vector]:
        """Update the mode, and return the setpoint and the camera's direction.

        `shift_m` is this frame's correction of the position estimate. `dt_s` is how long the
        previous command was applied: infinity if it was not.
        """
        predicted, acceleration, lead_s, is_responding = prediction
        motion = (predicted[0], predicted[1], acceleration, ZERO)
        effective_s = now_s + lead_s
        self.horizon.update_limits(performance)
        is_responding = is_responding and now_s >= self._now_s  # the clock may be reset
        self._now_s = now_s
        self._camera_pointing.check_gate_visible(
            state, pass_index, now_s, dt_s if is_responding else 0.0
        )
        self._hold_m = vectors.add(self._hold_m, shift_m)
        if not is_responding or fault_reason:
            self.search.reset()
        if not is_responding and self.mode is FlightMode.RACING and dt_s < MAX_STEP_S:
            self._restart_plan(motion, effective_s, pass_index)  # short failsafe; the map is valid
        elif not is_responding:
            self.mode = FlightMode.STARTING
        if not fault_reason:
            self._update_mode(motion, effective_s, pass_index)
        elif self.mode not in (FlightMode.BRAKING, FlightMode.HOVERING):
            self.mode = FlightMode.BRAKING
            self._hold_m = predicted[0]
        self._pass_index = pass_index
        self.has_stopped = bool(fault_reason) and (
            self.has_stopped or self.mode is FlightMode.HOVERING
        )
        self.notice = f"hovering: {fault_reason}" if fault_reason else self.search.notice
        setpoint = self._get_setpoint(predicted, shift_m, effective_s, pass_index)
        time_to_gate_s = (
            self.horizon.get_pass_time_s(pass_index) - effective_s
            if self.mode is FlightMode.RACING
            else math.inf
        )
        sweep_rad = self.search.get_sweep_rad(effective_s)
        camera_direction = self._camera_pointing.get_camera_direction(
            predicted, pass_index, time_to_gate_s, sweep_rad
        )
        return setpoint, camera_direction

    def _get_setpoint(
        self, predicted: State, shift_m: Vector, now_s: float, pass_index: int
    ) -> Motion:
        if self.mode in (FlightMode.RACING, FlightMode.DETOUR):
            return self.horizon.replan(predicted, shift_m, now_s, pass_index)
        if self.mode is FlightMode.COASTING:
            fade = math.exp((self._coast_s - now_s) / _COAST_FADE_S)
            return predicted[0], predicted[1], vectors.scale_vector(fade, self._coast_mps2), ZERO
        if self.mode is FlightMode.BRAKING:
            self._hold_m = (predicted[0][0], predicted[0][1], self._hold_m[2])
            if (
                math.hypot(*predicted[1]) < _HOVER_SPEED_MPS
                and math.hypot(*predicted[2][:2]) < 0.06
            ):
                self.mode = FlightMode.HOVERING
        return self._hold_m, ZERO, ZERO, ZERO

    def _update_mode(self, motion: Motion, now_s: float, pass_index: int) -> None:
        if self.mode is FlightMode.STARTING:
            self.mode = FlightMode.COASTING
            self._coast_s = now_s
            self._coast_mps2 = motion[2]
        if self.mode is FlightMode.COASTING:
            elapsed_s = now_s - self._coast_s
            if elapsed_s >= _MIN_COAST_S and not self._is_passing_gate(
                motion, pass_index, elapsed_s
            ):
                if exit_m := self._find_exit_waypoint(motion, pass_index):
                    self.mode = FlightMode.CLEARING
                    self._hold_m = exit_m
                else:
                    self._restart_plan(motion, now_s, pass_index)
        elif self.mode is FlightMode.CLEARING:
            if math.dist(motion[0], self._hold_m) < 0.5:
                self._restart_plan(motion, now_s, pass_index)
        elif self.mode is FlightMode.RACING:
            self._update_racing(motion, now_s, pass_index)
        elif pass_index >= self._pass_count:
            end_m = self._course.end_m
            if self.mode is FlightMode.HOVERING and end_m and math.dist(motion[0], end_m) > 1:
                self._restart_plan(motion, now_s, pass_index)
        elif pass_index != self._pass_index or self._map.get_uncertainty_ratio(pass_index) < 0.8:
            self._restart_plan(motion, now_s, pass_index)
        else:
            self._update_search(motion, now_s, pass_index)

    def _update_racing(self, motion: Motion, now_s: float, pass_index: int) -> None:
        if self._must_brake(motion, pass_index):
            self.mode = FlightMode.BRAKING
            self._hold_m = motion[0]
        elif (
            pass_index < self._pass_index
            or now_s > self.horizon.get_pass_time_s(pass_index) + _OVERDUE_S
        ):
            self._restart_plan(motion, now_s, pass_index)
        elif (pass_index >= self._pass_count or self.horizon.is_awaiting_gate) and (
            target_m := self.horizon.get_reached_stop(now_s)
        ):
            self.mode = FlightMode.HOVERING
            self._hold_m = target_m

    def _update_search(self, motion: Motion, now_s: float, pass_index: int) -> None:
        if self.mode is FlightMode.BRAKING:
            return
        if self.mode is FlightMode.DETOUR:
            if target_m := self.horizon.get_reached_stop(now_s):
                self.mode = FlightMode.HOVERING
                self._hold_m = target_m
        elif target_m := self.search.get_next_viewpoint(pass_index, now_s):
            self.horizon.restart(motion, now_s, pass_index, target_m)
            self.mode = FlightMode.DETOUR

    def _restart_plan(self, motion: Motion, now_s: float, pass_index: int) -> None:
        self.horizon.restart(motion, now_s, pass_index, None)
        self.mode = FlightMode.RACING
        self.search.reset()

    def _must_brake(self, motion: Motion, pass_index: int) -> bool:
        """Return whether braking must start now to stop before an unobserved gate."""
        if pass_index >= self._pass_count or self._map.get_uncertainty_ratio(pass_index) < 1:
            return False
        if self._now_s - self._map.get_last_seen_s(pass_index) < _TRACKED_WITHIN_S:
            return False  # its uncertainty will shrink during the approach
        to_gate_m = vectors.subtract(self._map.get_position_m(pass_index), motion[0])
        normal = self._map.get_normal(pass_index)
        distance_m = math.hypot(*to_gate_m)
        speed = math.hypot(*motion[1])
        is_closing = vectors.dot(to_gate_m, motion[1]) > 0.6 * speed * distance_m
        is_entering = vectors.dot(to_gate_m, normal) > 0 and vectors.dot(motion[1], normal) > 0
        stop_m = speed * (0.1 + speed / (2 * self.horizon.planner.acceleration_mps2))
        ratio = min(self._map.get_uncertainty_ratio(pass_index), 4)
        margin_m = self._map.get_size_m(pass_index) * (0.6 + 0.15 * ratio)
        return is_closing and is_entering and distance_m < stop_m + margin_m

    def _is_passing_gate(self, motion: Motion, pass_index: int, elapsed_s: float) -> bool:
        """Return whether the drone is moving through a gate that is too near to detect."""
        if pass_index >= self._pass_count or self._map.get_uncertainty_ratio(pass_index) < 1:
            return False
        centre = self._map.get_position_m(pass_index)
        forward_mps = vectors.dot(motion[1], self._map.get_normal(pass_index))
        min_range_m = _MIN_VISIBLE_RANGE_SIZES * self._map.get_size_m(pass_index)
        is_near = math.dist(centre, motion[0]) < min_range_m + self._course.prior_error_m + 0.3
        return (
            is_near
            and forward_mps > _MIN_PASSING_MPS
            and elapsed_s * forward_mps < 1.5 * min_range_m
        )

    def _find_exit_waypoint(self, motion: Motion, pass_index: int) -> Vector | None:
        """Return a waypoint if the drone is at rest in an unobserved gate's opening.

        Only motion along that gate's axis is safe: forward from the last gate, or back from the
        next.
        """
        position = motion[0]
        start = self._course.start
        near_start = not start or math.dist(position, start.position_m) < 1
        at_start = pass_index == 0 and near_start and not self._started_airborne
        if at_start or math.hypot(*motion[1]) > _MIN_PASSING_MPS:
            return None
        nearest = min(
            range(max(pass_index - 1, 0), min(pass_index + 1, self._pass_count)),
            key=lambda index: math.dist(self._map.get_position_m(index), position),
            default=None,
        )
        if nearest is None or self._map.get_uncertainty_ratio(nearest) < 1:
            return None
        centre = self._map.get_position_m(nearest)
        size_m = self._map.get_size_m(nearest)
        if math.dist(centre, position) > size_m / 2 + math.sqrt(2) * self._course.prior_error_m:
            return None
        step_m = _MIN_VISIBLE_RANGE_SIZES * size_m * (1 if nearest < pass_index else -1)
        x, y, z = vectors.add_scaled(position, step_m, self._map.get_normal(nearest))
        return x, y, max(z, position[2] / 2) if self._map.has_ground else z
