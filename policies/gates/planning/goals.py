"""Creates the planner's goals, and keeps those at gates in step with the map."""

import math

import numpy as np

from holeshot.policies.gates import vectors
from holeshot.policies.gates.estimation.gate_map import GateMap
from holeshot.policies.gates.planning.costs import GOAL
from holeshot.policies.gates.vectors import get_vector, set_vector
from holeshot.protocol import Course
from holeshot.protocol.units import Vector

_POSITION_WEIGHT = 40.0  # if much lower, turning back short of a gate costs less
_STOP_WEIGHT = 0.06
_WAYPOINT_WEIGHT = 1.5  # the position weight of a waypoint whose radius is 1 m
_VIEW_WEIGHT = 0.03
_UNOBSERVED_VIEW_WEIGHT = 0.3
_MAX_CUT_CLEARANCE_M = 1.5
_CLEARANCE_FRACTION = 0.72


def create_goal(position_m: Vector, position_weight: float) -> np.void:
    goal = np.zeros(1, GOAL)[0]
    goal["position_m"] = position_m
    goal["position_weight"] = position_weight
    goal["obstacle"] = -1
    return goal


def create_stop_goal(position_m: Vector) -> np.void:
    goal = create_goal(position_m, _POSITION_WEIGHT)
    goal["velocity_weight"] = _STOP_WEIGHT
    return goal


def create_gate_goal(gate_map: GateMap, pass_index: int) -> np.void:
    position_m = gate_map.get_position_m(pass_index)
    if gate_map.is_waypoint(pass_index):
        return create_goal(position_m, 2 * _WAYPOINT_WEIGHT / gate_map.get_size_m(pass_index))
    goal = create_goal(position_m, _POSITION_WEIGHT)
    goal["normal"] = gate_map.get_normal(pass_index)
    goal["obstacle"] = gate_map.get_gate_index(pass_index)
    return goal


def create_final_goal(gate_map: GateMap, course: Course) -> np.void:
    """Return a stop at the end point, or else three gate widths after the last gate."""
    last_index = course.laps * len(course.gates) - 1
    last_m = gate_map.get_position_m(last_index)
    run_out_m = 3 * gate_map.get_size_m(last_index)
    x, y, z = vectors.add_scaled(last_m, run_out_m, gate_map.get_normal(last_index))
    beyond_m = x, y, max(z, last_m[2] / 2 if gate_map.has_ground else z)
    target_m = course.end_m or beyond_m
    goal = create_stop_goal(target_m)
    for pass_index in range(len(course.gates)):
        distance_m = math.dist(gate_map.get_position_m(pass_index), target_m)
        is_inside = distance_m < gate_map.get_size_m(pass_index) / 2
        if is_inside and not gate_map.is_waypoint(pass_index):  # approach it as that gate
            normal = gate_map.get_normal(pass_index)
            sign = math.copysign(1, vectors.dot(vectors.subtract(target_m, last_m), normal))
            goal["normal"] = vectors.scale_vector(sign, normal)
            goal["obstacle"] = gate_map.get_gate_index(pass_index)
            break
    return goal


@vectors.compiled
def update_goals(
    goals: np.ndarray, obstacles: np.ndarray, summaries: np.ndarray, cut_fraction: float
) -> None:
    """Move each goal to its gate's estimate, and set its weights from the uncertainty."""
    for index in range(len(goals)):
        goal = goals[index]
        if goal["obstacle"] < 0:
            continue
        gate = obstacles[goal["obstacle"]]
        summary = summaries[goal["obstacle"]]
        normal = get_vector(gate["normal"], 0)
        sign = math.copysign(1.0, vectors.dot(get_vector(goal["normal"], 0), normal))
        set_vector(goal["normal"], 0, vectors.scale_vector(sign, normal))
        # An oblique pass narrows the opening; keep a fraction of the frontal clearance.
        half_size_m = summary["half_size_m"]
        required_m = _CLEARANCE_FRACTION * min(summary["clearance_m"], 0.4 + 0.15 * half_size_m)
        min_cosine = 1 - (summary["clearance_m"] - required_m) / half_size_m
        max_angle_rad = min(math.acos(max(min_cosine, 0.0)), 0.9)
        angle_rad = max(max_angle_rad - summary["yaw_sigma_rad"], max_angle_rad / 2)
        goal["max_slope"] = math.tan(angle_rad)
        if not goal["velocity_weight"]:
            set_vector(goal["position_m"], 0, get_vector(gate["position_m"], 0))
            unobserved = max(2 * summary["uncertainty_ratio"] - 1, summary["unobserved"])
            goal["unobserved"] = min(unobserved, 1.0)
            goal["stop_margin_m"] = 3 * half_size_m if summary["uncertainty_ratio"] >= 1 else 0.0
            cut_m = cut_fraction * min(summary["clearance_m"], _MAX_CUT_CLEARANCE_M)
            goal["free_radius_m"] = cut_m * (1 - goal["unobserved"])
            goal["view_weight"] = _VIEW_WEIGHT + _UNOBSERVED_VIEW_WEIGHT * goal["unobserved"]
