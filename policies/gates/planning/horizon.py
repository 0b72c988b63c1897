"""Maintains the planner's goals: the next gates from the map, then a stop position."""

import math

import numpy as np

from holeshot.policies.gates import vectors
from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.planning import goals
from holeshot.policies.gates.planning.costs import GOAL
from holeshot.policies.gates.planning.initial_path import read_vector
from holeshot.policies.gates.planning.limits import Performance, get_clearance_m
from holeshot.policies.gates.planning.pace import PaceGovernor
from holeshot.policies.gates.planning.planner import Planner
from holeshot.policies.gates.planning.viewpoints import Viewpoints
from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.gates.vectors import Motion, State
from holeshot.protocol import Camera, Course, Vehicle
from holeshot.protocol.units import Vector

_HORIZON_S = 2.5
_MIN_GOALS = 2
_MAX_GOALS = 4
_COLLISION_FRAME_COUNT = 8  # given to the optimizer before a plan is repaired
_MIN_REPAIR_LEAD_S = 0.4  # a nearer collision leaves no time for a new plan
_SEARCH_MPS = 4.0
_INTERMEDIATE = -1  # the pass index of a goal that splits a long leg
_VIEWPOINT = -2  # the pass index of a stop from which to observe a steep gate
_VIEWPOINT_RANGE_SIZES = 4.5
_MAX_POSITION_ERROR_M = 0.12
_MAX_ERROR_FRACTION = 0.3  # of the clearance
_VELOCITY_ERROR_PER_S = 5.0  # the velocity error's limit, per metre of the position error's
_CUT_FRACTION = 0.45  # of a gate's clearance, by which corners are cut with no tracking error


class RecedingHorizon(Stateful):
    state_fields = (
        "planner",
        "governor",
        "_replanned_s",
        "_collision_count",
        "_pass_indices",
        "_next_pass_index",
        "_detour_m",
        "_has_stop_goal",
    )

    def __init__(self, course: Course, vehicle: Vehicle, camera: Camera, gate_map: GateMap) -> None:
        self.planner = Planner(course, vehicle, camera)
        clearance_m = get_clearance_m(course, vehicle)
        self.governor = PaceGovernor(clearance_m)
        self._max_error_m = min(_MAX_POSITION_ERROR_M, _MAX_ERROR_FRACTION * clearance_m)
        self._replanned_s = 0.0
        self._collision_count = 0  # consecutive frames whose plan has hit an obstacle
        self._map = gate_map
        self._viewpoints = Viewpoints(gate_map, camera)
        self._course = course
        self._radius_m = vehicle.radius_m
        self._pass_count = course.laps * len(course.gates)
        self._pass_indices: tuple[int, ...] = ()  # of each goal
        self._next_pass_index = 0  # of the goal to add next
        self._detour_m: Vector | None = None
        self._has_stop_goal = False

    @property
    def is_awaiting_gate(self) -> bool:
        """Whether the plan ends at a viewpoint, because the gate after it is still unobserved."""
        return self._pass_indices[-1:] == (_VIEWPOINT,)

    def update_limits(self, performance: Performance) -> None:
        self.planner.update_limits(performance, self.governor.pace, self.governor.precision)

    def _truncate_plan(self, time_s: float, now_s: float, pass_index: int) -> None:
        """Remove the goals after `time_s`, so that they are added again with a new initial path."""
        times_s = self.planner.origin_s + self.planner.goals["time_s"]
        count = int(np.count_nonzero(times_s < time_s))
        last_index = self._pass_indices[count - 1] if count else _INTERMEDIATE
        if not pass_index <= last_index < self._pass_count:
            self.restart(self.planner.sample_motion(now_s), now_s, pass_index, self._detour_m)
        elif count < len(self._pass_indices):
            self._pass_indices = self._pass_indices[:count]
            self.planner.goals = self.planner.goals[:count]
            self._next_pass_index = last_index + 1
            self._has_stop_goal = False

    def _repair_collision(self, now_s: float, pass_index: int) -> None:
        """Escape from a local minimum of the optimizer that runs through an obstacle."""
        collision_s = self.planner.collision_s
        has_collision = collision_s > now_s + _MIN_REPAIR_LEAD_S
        self._collision_count = self._collision_count + 1 if has_collision else 0
        if self._collision_count > _COLLISION_FRAME_COUNT:
            self._collision_count = 0
            self._truncate_plan(collision_s, now_s, pass_index)

    def restart(
        self, motion: Motion, now_s: float, pass_index: int, detour_m: Vector | None
    ) -> None:
        """Start a new plan from `pass_index`, or to a stop at `detour_m`."""
        self._pass_indices = (pass_index - 1,) if pass_index else ()
        previous_goals = np.array(
            [goals.create_gate_goal(self._map, i) for i in self._pass_indices], GOAL
        )
        self.planner.restart(motion, now_s, previous_goals, _SEARCH_MPS if detour_m else math.inf)
        self._next_pass_index = pass_index
        self._replanned_s = now_s
        self._collision_count = 0
        self._detour_m = detour_m
        self._has_stop_goal = False

    def replan(self, predicted: State, shift_m: Vector, now_s: float, pass_index: int) -> Motion:
        """Return the setpoint. `shift_m` is this frame's correction of the drone's position."""
        planner = self.planner
        if self.is_awaiting_gate and self._map.get_uncertainty_ratio(self._next_pass_index) < 0.8:
            self._truncate_plan(planner.get_goal_time_s(-1) - 1e-6, now_s, pass_index)
        else:
            self._repair_collision(now_s, pass_index)
        while len(self._pass_indices) > 1 and self._is_goal_passed(1, pass_index, now_s):
            self._pass_indices = self._pass_indices[1:]
            planner.goals = planner.goals[1:]
        while self._needs_goal(pass_index, now_s):
            planner.extend(
                np.array([self._create_next_goal(predicted[0], pass_index)], GOAL),
                self._map.obstacles,
            )
        # A course with a speed asks for that pace, not for the least time.
        cut_fraction = 0.0 if self._course.speed_mps else _CUT_FRACTION * self.governor.precision
        goals.update_goals(planner.goals, self._map.obstacles, self._map.summaries, cut_fraction)
        planner.limits["floor_m"] = self._get_floor_m(predicted[0][2])
        setpoint = planner.sample_motion(now_s)
        start = _limit_tracking_error(setpoint, shift_m, predicted, self._max_error_m)
        dt_s = max(now_s - self._replanned_s, 0.0)
        self.governor.update(vectors.subtract(start[0], setpoint[0]), start[1], dt_s)
        self._replanned_s = now_s
        planner.replan(start, now_s, self._map.obstacles)
        return planner.sample_motion(now_s)

    def get_pass_time_s(self, pass_index: int) -> float:
        """Return the planned time of this pass, or infinity."""
        is_planned = pass_index in self._pass_indices and pass_index < self._pass_count
        return (
            self.planner.get_goal_time_s(self._pass_indices.index(pass_index))
            if is_planned
            else math.inf
        )

    def get_reached_stop(self, now_s: float) -> Vector | None:
        """Return the plan's stop position once it is reached, otherwise None."""
        if not self._has_stop_goal or now_s < self.planner.get_goal_time_s(-1) - 0.03:
            return None
        return read_vector(self.planner.goals[-1], "position_m")

    def _get_floor_m(self, height_m: float) -> float:
        """Return the minimum planned height: below the goals, at most 0.15 m above `height_m`."""
        radius_m = max(self._radius_m, 0.05)
        under_goals_m = min(self.planner.goals["position_m"][:, 2].tolist()) - 1.25 * radius_m
        if self._map.has_ground:
            under_goals_m = max(under_goals_m, 2 * radius_m)
        safe_height_m = 3.5 * radius_m + 2 * self._map.height_sigma_m
        return min(safe_height_m, under_goals_m, height_m + 0.15)

    def _is_goal_passed(self, k: int, pass_index: int, now_s: float) -> bool:
        if self._pass_indices[k] == _INTERMEDIATE:
            return self.planner.get_goal_time_s(k) < now_s
        return self._pass_indices[k] != _VIEWPOINT and self._pass_indices[k] < pass_index

    def _needs_goal(self, pass_index: int, now_s: float) -> bool:
        if self._has_stop_goal:
            return False
        remaining_count = sum(
            not self._is_goal_passed(k, pass_index, now_s) for k in range(len(self._pass_indices))
        )
        if remaining_count < _MIN_GOALS:
            return True
        return (
            remaining_count < _MAX_GOALS and self.planner.get_goal_time_s(-1) < now_s + _HORIZON_S
        )

    def _create_next_goal(self, position_m: Vector, pass_index: int) -> np.void:
        self._next_pass_index = max(self._next_pass_index, pass_index)
        is_stop = self._detour_m is not None or self._next_pass_index >= self._pass_count
        if self._detour_m:
            goal = goals.create_stop_goal(self._detour_m)
        elif is_stop:
            goal = goals.create_final_goal(self._map, self._course)
        else:
            goal = goals.create_gate_goal(self._map, self._next_pass_index)
        is_planned = len(self._pass_indices) and self.planner.goals["time_s"][-1] >= 0
        last_m = read_vector(self.planner.goals[-1], "position_m") if is_planned else position_m
        leg_m = vectors.subtract(read_vector(goal, "position_m"), last_m)
        fraction = self.planner.max_leg_m / vectors.norm(leg_m)
        if fraction < 1:
            self._pass_indices += (_INTERMEDIATE,)
            return goals.create_goal(vectors.add_scaled(last_m, 0.6 * fraction, leg_m), 1.0)
        if not is_stop and self._needs_viewpoint(self._next_pass_index):
            bearing_rad = math.atan2(leg_m[1], leg_m[0])
            viewpoint_m = self._viewpoints.find_viewpoint(
                self._next_pass_index, bearing_rad, _VIEWPOINT_RANGE_SIZES
            )
            self._pass_indices += (_VIEWPOINT,)
            self._has_stop_goal = True
            return goals.create_stop_goal(viewpoint_m)
        self._pass_indices += (self._pass_count if is_stop else self._next_pass_index,)
        self._next_pass_index += 1
        self._has_stop_goal = is_stop
        return goal

    def _needs_viewpoint(self, pass_index: int) -> bool:
        is_unobserved = self._map.get_uncertainty_ratio(pass_index) >= 1
        return is_unobserved and self._viewpoints.is_steep(pass_index)


def _limit_tracking_error(
    setpoint: Motion, shift_m: Vector, predicted: State, max_error_m: float
) -> Motion:
    """Return the plan's start: `setpoint`, limited to a maximum distance from `predicted`."""
    position = vectors.add(setpoint[0], shift_m)
    error_m = vectors.clamp_norm(vectors.subtract(position, predicted[0]), max_error_m)
    error_mps = vectors.clamp_norm(
        vectors.subtract(setpoint[1], predicted[1]), _VELOCITY_ERROR_PER_S * max_error_m
    )
    return (
        vectors.add(predicted[0], error_m),
        vectors.add(predicted[1], error_mps),
        setpoint[2],
        setpoint[3],
    )
