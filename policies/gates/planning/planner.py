"""The trajectory through the next gates: extended as they are passed, and optimized each frame."""

import math

import numpy as np

from holeshot.policies.gates.planning import initial_path, spline
from holeshot.policies.gates.planning.costs import GOAL
from holeshot.policies.gates.planning.initial_path import read_vector
from holeshot.policies.gates.planning.limits import Performance, create_limits, update_limits
from holeshot.policies.gates.planning.min_snap import optimize_trajectory
from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.gates.vectors import Motion, add_scaled
from holeshot.protocol import Camera, Course, Vehicle
from holeshot.protocol.units import GRAVITY_MPS2, Vector

_NEWTON_STEPS = 2
_NEWTON_STEPS_AFTER_EXTEND = 6
_NEWTON_STEPS_AFTER_RESTART = 24
_MAX_LEG_STEPS = 60  # longer legs are split by waypoints, which bounds the work per frame
_TAIL_STEPS = 2
_MAX_PATH_POINTS = 150


class Planner(Stateful):
    """The caller updates the positions in `goals`; the planner sets their times."""

    state_fields = (
        "limits",
        "_speed_cap_mps",
        "goals",
        "points",
        "origin_s",
        "collision_s",
        "_damping",
        "_pending_step_count",
    )
    resizable_fields = ("goals", "points")

    def __init__(self, course: Course, vehicle: Vehicle, camera: Camera) -> None:
        self.limits = create_limits(course, vehicle, camera)
        self.step_s = float(self.limits["step_s"][0])
        self._speed_cap_mps = math.inf
        self.max_leg_m = _MAX_LEG_STEPS * self.step_s * self._get_cruise_mps(math.inf)
        self.goals = np.zeros(0, GOAL)
        self.points = np.zeros((spline.SPAN, 3))
        self.collision_s = -math.inf  # when the plan last hits an obstacle; set by `replan`
        self.origin_s = 0.0  # the time at which the spline begins
        self._damping = 0.1
        self._pending_step_count = 0

    @property
    def speed_mps(self) -> float:
        return self.limits["speed_mps"].item()

    @property
    def acceleration_mps2(self) -> float:
        """The planned maximum of horizontal acceleration."""
        return math.sqrt(self.limits["thrust_mps2"].item() ** 2 - GRAVITY_MPS2**2)

    def update_limits(self, performance: Performance, pace: float, precision: float) -> None:
        update_limits(self.limits, performance, pace, precision, self._speed_cap_mps)

    def restart(
        self, motion: Motion, now_s: float, previous_goals: np.ndarray, max_speed_mps: float
    ) -> None:
        """Discard the plan. `previous_goals` holds the last passed gate, if any."""
        self._speed_cap_mps = max_speed_mps
        self.limits["speed_mps"] = min(self.speed_mps, max_speed_mps)
        position = np.array(motion[0])
        velocity = np.array(motion[1])
        self.points = position + np.outer((np.arange(spline.SPAN) - 1.5) * self.step_s, velocity)
        self.origin_s = now_s
        self.goals = previous_goals.copy()
        self.goals["time_s"] = -1.0
        self._pending_step_count = _NEWTON_STEPS_AFTER_RESTART
        self._damping = 0.1

    def extend(self, goal: np.ndarray, obstacles: np.ndarray) -> None:
        """Add a goal (one row) to the end of the plan."""
        is_first = not len(self.goals) or self.goals["time_s"][-1] < 0
        kept_count = (
            2
            if is_first
            else min(int(self.goals["time_s"][-1] / self.step_s + 3), len(self.points))
        )
        start = tuple(self.points[kept_count - 1].tolist())
        velocity = tuple(
            ((self.points[kept_count - 1] - self.points[kept_count - 2]) / self.step_s).tolist()
        )
        speed = math.hypot(*velocity)
        if is_first and initial_path.is_aligned(start, velocity, goal[0]):
            waypoints = [start, read_vector(goal[0], "position_m")]
            min_speed_mps = speed
        else:
            waypoints = self._find_waypoints(start, velocity, goal[0], obstacles)
            min_speed_mps = 0.0
        leg_m = sum(map(math.dist, waypoints, waypoints[1:], strict=False))
        cruise_mps = max(
            self._get_cruise_mps(leg_m), min_speed_mps, leg_m / (2 * _MAX_LEG_STEPS * self.step_s)
        )
        points, duration_s = initial_path.sample_path(
            waypoints, speed, cruise_mps, self.acceleration_mps2 / 2, self.step_s
        )
        self.points = np.concatenate([self.points[:kept_count], points])
        self.goals = np.concatenate([self.goals, goal])
        self.goals["time_s"][-1] = max((kept_count - 2.5) * self.step_s + duration_s, 0.0)
        self._pending_step_count = max(self._pending_step_count, _NEWTON_STEPS_AFTER_EXTEND)

    def _find_waypoints(
        self, start_m: Vector, velocity_mps: Vector, goal: np.void, obstacles: np.ndarray
    ) -> list[Vector]:
        last = self.goals[-1] if len(self.goals) else None
        previous_frame, next_frame = (
            None if row is None or row["obstacle"] < 0 else obstacles[row["obstacle"]]
            for row in (last, goal)
        )
        speed = math.hypot(*velocity_mps)
        run_out_m = speed * min(0.1 + 0.3 * speed / self.acceleration_mps2, 0.5)
        run_out_m = min(run_out_m, 0.5 * math.dist(start_m, goal["position_m"]))
        run_out = add_scaled(start_m, run_out_m / max(speed, 1e-6), velocity_mps)
        min_height_m = min(start_m[2], float(goal["position_m"][2]))
        exit_m = run_out[0], run_out[1], max(run_out[2], min_height_m)
        if last is not None and previous_frame is not None:
            exit_m = initial_path.clear_frame(exit_m, previous_frame, read_vector(last, "normal"))
        return initial_path.find_waypoints(start_m, exit_m, previous_frame, goal, next_frame)

    def replan(self, start: Motion, now_s: float, obstacles: np.ndarray) -> None:
        elapsed_steps = min(
            int((now_s - self.origin_s) / self.step_s), len(self.points) - spline.SPAN
        )
        if elapsed_steps > 0:
            self.points = self.points[elapsed_steps:]
            self.origin_s += elapsed_steps * self.step_s
            self.goals["time_s"] -= elapsed_steps * self.step_s
        step_count = max(self._pending_step_count, _NEWTON_STEPS)
        self._pending_step_count = 0
        while step_count > 0:
            self._resize_tail()
            self._damping, collision_s = optimize_trajectory(
                self.points,
                self.goals,
                obstacles,
                self.limits,
                start,
                now_s - self.origin_s,
                self._damping,
                min(step_count, 3),
            )
            self.collision_s = self.origin_s + collision_s
            step_count -= 3

    def sample_motion(self, time_s: float) -> Motion:
        return spline.sample_motion(self.points, self.step_s, time_s - self.origin_s)

    def get_goal_time_s(self, goal_index: int) -> float:
        return self.origin_s + float(self.goals["time_s"][goal_index])

    def get_path_m(self) -> tuple[Vector, ...]:
        """Return the planned position at each step, accurate to about 1 cm."""
        midpoints = (self.points[:-2] + 6 * self.points[1:-1] + self.points[2:]) / 8
        return tuple(map(tuple, midpoints[1:-1][:_MAX_PATH_POINTS].tolist()))

    def _resize_tail(self) -> None:
        """Keep the spline a little longer than the time at the last goal."""
        point_count = (
            max(int(self.goals["time_s"][-1] / self.step_s), 0) + _TAIL_STEPS + spline.SPAN
        )
        if len(self.points) > point_count:
            self.points = self.points[:point_count]
        while len(self.points) < point_count:
            extrapolated = 3 * (self.points[-1] - self.points[-2]) + self.points[-3]
            self.points = np.concatenate([self.points, [extrapolated]])

    def _get_cruise_mps(self, leg_m: float) -> float:
        return min(0.95 * self.speed_mps, 0.5 * math.sqrt(self.acceleration_mps2 * leg_m), 15.0)
