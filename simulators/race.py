"""The rules and state of one race in any simulator: timing, collisions and timeouts."""

import math
from dataclasses import dataclass

import numpy as np

from holeshot.protocol import Reply, Vehicle
from holeshot.protocol.units import Vector, require_within
from holeshot.simulators.collisions import Obstacles, require_flyable
from holeshot.simulators.conditions import Perturbation, find_conditions
from holeshot.simulators.lap_timer import LapTimer
from holeshot.simulators.tracks import Track

_GATE_TIMEOUT_S = 20.0  # added to three times the expected duration of the leg
_ARENA_MARGIN_M = 40.0  # beyond the track's bounding sphere


@dataclass(frozen=True, slots=True)
class Rules:
    """The settings of one race.

    Args:
        laps: The number of laps. None uses the track's.
        seed: Seeds the gate priors, the sensor noise and the environment.
        speed_mps: The top speed that the policy is given. None uses the track's.
        light: The factor on each pixel value, from 0 to 1. Odometry drifts more in low light.
        prior_error_m: The maximum distance between a gate and its position in the Hello.
            None derives it from the spacing of the gates.
        odometry: Whether frames carry odometry.
        move_gate_m: The distance by which one gate moves when the drone is two gates before it.
        may_skip: The number of consecutive gates that the drone may miss.
        conditions: `ideal`, or `realistic` for the imperfections of a real vehicle.
        depth: Whether frames carry `depth_m`.

    Raises:
        InputError: If a value is out of range.
    """

    laps: int | None = None
    seed: int = 0
    speed_mps: float | None = None
    light: float = 1.0
    prior_error_m: float | None = None
    odometry: bool = True
    move_gate_m: float = 0.0
    may_skip: int = 0
    conditions: str = "ideal"
    depth: bool = False

    def __post_init__(self) -> None:
        require_within("light", self.light, 0, 1)
        require_within("prior_error_m", self.prior_error_m or 0, 0, 100)
        find_conditions(self.conditions)
        require_within("move_gate_m", self.move_gate_m, 0, 100)


def get_leg_timeout_s(length_m: float, speed_mps: float) -> float:
    """Return the time allowed for one leg. `speed_mps` is 0 if the race sets no speed."""
    return _GATE_TIMEOUT_S + 3 * length_m / (speed_mps if speed_mps else 5.0)


class RaceState:
    """The progress of one race. `timing` has its times, and `reason` says why it failed.

    Raises:
        InputError: If `vehicle` cannot fly `track`.
    """

    def __init__(self, track: Track, rules: Rules, vehicle: Vehicle) -> None:
        conditions = find_conditions(rules.conditions)
        conditions.require_hover(vehicle)
        require_flyable(track, vehicle)
        laps = track.laps if rules.laps is None else rules.laps
        speed_mps = track.speed_mps if rules.speed_mps is None else rules.speed_mps
        prior_error_m = rules.prior_error_m
        if prior_error_m is None:
            prior_error_m = track.default_prior_error_m
        self.rules = rules
        self.course = track.create_course(laps, rules.seed, prior_error_m, speed_mps)
        self.perturbation = Perturbation.sample(conditions, rules.seed)
        self.track = track = self.perturbation.apply_to_track(track)
        self.timing = LapTimer(track, laps, rules.may_skip)
        self.reason: str | None = None  # set if the race ends unfinished
        self.top_speed_mps = 0.0
        self.layouts = [track]  # followed by the track with a moved gate, if any
        self.layout_index = 0
        self._radius_m = vehicle.radius_m
        self._obstacles = Obstacles(track, vehicle.radius_m)
        self._position_m = track.start.position_m
        self._time_s = 0.0
        self.is_airborne = self._position_m[2] > vehicle.radius_m
        self._last_cause: str | None = None
        self._gate_deadline_s = self._get_gate_timeout_s()
        positions_m = np.array([self._position_m, *(gate.position_m for gate in track.gates)])
        self.arena_centre_m = positions_m.mean(axis=0).tolist()
        self.arena_radius_m = (
            np.linalg.norm(positions_m - self.arena_centre_m, axis=1).max() + _ARENA_MARGIN_M
        )
        self._move_trigger_index = self._plan_gate_move(rules) if rules.move_gate_m else None

    @property
    def is_over(self) -> bool:
        return self.timing.finished or self.reason is not None

    def handle_reply(self, reply: Reply) -> None:
        """Store the reply's cause, to include it in the reason for a timeout."""
        if reply.status != "late":
            self._last_cause = reply.cause

    def update(self, position_m: Vector, time_s: float) -> None:
        """Apply the rules to a straight move that ends at `position_m` at `time_s`."""
        timing = self.timing
        previous_m = self._position_m
        dt_s = time_s - self._time_s
        self._position_m = position_m
        self._time_s = time_s
        self.top_speed_mps = max(self.top_speed_mps, math.dist(previous_m, position_m) / dt_s)
        if crash_reason := self._find_crash():
            self.reason = crash_reason
            return
        previous_next_gate = timing.next_gate
        timing.update(previous_m, position_m, time_s, dt_s)
        if timing.next_gate != previous_next_gate:
            self._gate_deadline_s = time_s + self._get_gate_timeout_s()
            if timing.next_gate == self._move_trigger_index:
                self.layout_index = 1
                timing.track = self.layouts[1]
                self._obstacles = Obstacles(timing.track, self._radius_m)
        elif time_s > self._gate_deadline_s and not timing.finished:
            detail = f" (the policy says: {self._last_cause})" if self._last_cause else ""
            self.reason = f"ran out of time before {self._describe_target()}{detail}"

    def _find_crash(self) -> str | None:
        if self._position_m[2] > self._radius_m:
            self.is_airborne = True
        elif self.is_airborne:
            return f"hit the ground before {self._describe_target()}"
        if math.dist(self._position_m, self.arena_centre_m) > self.arena_radius_m:
            return f"left the arena before {self._describe_target()}"
        obstacle = self._obstacles.find_collision(self._position_m)
        return obstacle and f"hit {obstacle} while heading for {self._describe_target()}"

    def _describe_target(self) -> str:
        lap, index = divmod(self.timing.next_gate, len(self.track.gates))
        return "the end point" if lap == self.course.laps else f"gate {index + 1} of lap {lap + 1}"

    def _get_gate_timeout_s(self) -> float:
        gates = self.track.gates
        index = self.timing.next_gate
        is_last_leg = index == self.timing.gates_total
        target_m = (is_last_leg and self.track.end_m) or gates[index % len(gates)].position_m
        return get_leg_timeout_s(math.dist(self._position_m, target_m), self.course.speed_mps or 0)

    def _plan_gate_move(self, rules: Rules) -> int | None:
        """Add a layout with one gate moved horizontally; return the `next_gate` that selects it."""
        rng = np.random.default_rng([rules.seed, 5])
        if self.timing.gates_total < 3:
            return None
        pass_index = int(rng.integers(2, self.timing.gates_total))
        gates = self.track.gates
        while gates[pass_index % len(gates)].shape == "waypoint":  # its move could not be seen
            pass_index -= 1
            if pass_index < 2:
                return None
        index = pass_index % len(self.track.gates)
        angle = rng.uniform(0, math.tau)
        x, y, z = self.track.gates[index].position_m
        moved = x + rules.move_gate_m * math.cos(angle), y + rules.move_gate_m * math.sin(angle), z
        self.layouts.append(self.track.with_gate_moved(index, moved))
        return pass_index - 1
