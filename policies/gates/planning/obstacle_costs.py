"""Costs that keep a trajectory clear of gate frames and poles."""

import math

import numpy as np

from holeshot.policies.gates.planning.costs import (
    add_cost_term,
    compute_barrier_cost,
    fill_jacobian_row,
)
from holeshot.policies.gates.planning.spline import (
    BAND,
    SPAN,
    compute_basis_weights,
    evaluate_derivative,
    get_point,
)
from holeshot.policies.gates.vectors import (
    ZERO,
    add,
    add_scaled,
    compiled_helper,
    cross,
    dot,
    get_vector,
    norm,
    scale_vector,
    subtract,
)
from holeshot.protocol import Course, Gate
from holeshot.protocol.units import Vector

# A rounded box. A gate is one too, except during its own pass, when its opening is free.
OBSTACLE = np.dtype(
    [
        ("position_m", float, 3),
        ("normal", float, 3),
        ("lateral", float, 3),  # horizontal
        ("half_depth_m", float),  # each includes the drone's safety margin and `margin_m`
        ("half_width_m", float),
        ("half_height_m", float),
        ("opening_m", float),  # half the shorter side of a gate's opening
        ("min_distance_m", float),  # from its frame during a pass
        ("is_solid", float),  # 0 for a waypoint
        ("is_grounded", float),  # 1 if it extends to the floor
        ("margin_m", float),  # for the uncertainty of its position
        ("max_margin_m", float),  # more would overlap neighbouring gates
    ]
)
_WEIGHT = 0.03  # seconds
_COLLISION_VIOLATION = 3.5  # a trajectory this deep in a barrier has no safety margin left


def create_obstacles(gates: list[Gate], course: Course, radius_m: float) -> np.ndarray:
    """Return a row for each of `gates`, whose pose the map fills in, then one for each pole."""
    obstacles = np.zeros(len(gates) + len(course.poles), OBSTACLE)
    safety_margin_m = 2.2 * radius_m
    for obstacle, gate in zip(obstacles, gates, strict=False):
        width_m, height_m = (half_m + gate.frame_m for half_m in gate.half_size_m)
        if gate.shape == "square":  # the box is not rolled, so it encloses the rolled frame
            cos, sin = abs(math.cos(gate.roll_rad)), abs(math.sin(gate.roll_rad))
            width_m, height_m = width_m * cos + height_m * sin, height_m * cos + width_m * sin
        x, y, z = gate.position_m
        others = [other.position_m for other in gates if other is not gate]
        nearest_m = min((math.dist(other, (x, y, z)) for other in others), default=math.inf)
        overlap_m = 2 * (width_m + course.prior_error_m)
        is_stacked = any(
            math.dist(other[:2], (x, y)) < overlap_m and other[2] < z - height_m / 2
            for other in others
        )
        opening_m = obstacle["opening_m"] = min(gate.half_size_m)
        spare_m = min(0.45 * (opening_m - radius_m), 2 * radius_m)
        obstacle["min_distance_m"] = max(min(radius_m + spare_m, 0.8 * opening_m), 0.01)
        obstacle["is_solid"] = gate.shape != "waypoint"
        obstacle["is_grounded"] = math.cos(gate.pitch_rad) > 0.95 and not is_stacked
        obstacle["half_depth_m"] = safety_margin_m + 0.05
        obstacle["half_width_m"] = 1.12 * (width_m + safety_margin_m)
        obstacle["half_height_m"] = 1.12 * (height_m + safety_margin_m)
        obstacle["max_margin_m"] = min(nearest_m / 4, 1.0)
    for obstacle, pole in zip(obstacles[len(gates) :], course.poles, strict=True):
        half_size_m = pole.radius_m + safety_margin_m + 0.08
        obstacle["position_m"] = pole.top_m
        obstacle["normal"] = 1.0, 0.0, 0.0
        obstacle["lateral"] = 0.0, 1.0, 0.0
        obstacle["half_depth_m"] = obstacle["half_width_m"] = half_size_m
        obstacle["half_height_m"] = half_size_m
        obstacle["is_solid"] = obstacle["is_grounded"] = 1.0
    return obstacles


@compiled_helper
def find_exempt_gates(
    points: np.ndarray,
    goals: np.ndarray,
    obstacles: np.ndarray,
    step_s: float,
    exempt_gates: np.ndarray,
) -> None:
    """For each step, find the gates that it exits and enters in the right direction, or -1."""
    next_goal = 0
    for i in range(len(points) - SPAN + 1):
        while next_goal < len(goals) and goals[next_goal]["time_s"] < i * step_s:
            next_goal += 1
        for side in range(2):
            exempt_gates[i, side] = -1
            if not 0 <= next_goal - 1 + side < len(goals):
                continue
            goal = goals[next_goal - 1 + side]
            normal = get_vector(goal["normal"], 0)
            offset = subtract(get_point(points, i + 2), get_vector(goal["position_m"], 0))
            axial_m = dot(offset, normal)
            is_forward = (
                dot(subtract(get_point(points, i + 3), get_point(points, i + 1)), normal) > 0
            )
            is_near = abs(goal["time_s"] - (i + 0.5) * step_s) < 0.15 + step_s
            is_on_expected_side = axial_m < 0 if side else axial_m > -1.2
            # Otherwise the gate's own box could block a plan that is not yet moving forwards.
            max_radial_m = 0.35 * obstacles[goal["obstacle"]]["half_width_m"]
            is_aligned = norm(add_scaled(offset, -axial_m, normal)) < max_radial_m
            if (is_forward and (is_near or is_on_expected_side)) or (is_near and is_aligned):
                exempt_gates[i, side] = goal["obstacle"]


@compiled_helper
def compute_obstacle_cost(
    points: np.ndarray,
    step_s: float,
    obstacles: np.ndarray,
    exempt_gates: np.ndarray,
    equations: np.ndarray,
) -> tuple[float, float]:
    """Return the cost, and the time of the last collision on the spline or minus infinity."""
    collision_s = -np.inf
    weights = np.empty((SPAN, SPAN))
    row = np.empty(BAND)
    cost = 0.0
    for first_index in range(1, len(points) - SPAN + 1):
        start = _get_knot(points, first_index)
        end = _get_knot(points, first_index + 1)
        chord_m = norm(subtract(end, start))
        for index in range(len(obstacles)):
            obstacle = obstacles[index]
            x, y, _ = subtract(start, get_vector(obstacle["position_m"], 0))
            bound_m = chord_m + 1.5 * max(obstacle["half_width_m"], obstacle["half_height_m"])
            if abs(x) > bound_m or abs(y) > bound_m or not obstacle["is_solid"]:
                continue
            # Evaluate the step's nearest point, because a step can span a thin obstacle.
            local_start = _transform_to_unit_box(obstacle, start)
            segment = subtract(_transform_to_unit_box(obstacle, end), local_start)
            fraction = -dot(local_start, segment) / (dot(segment, segment) + 1e-9)
            time_s = (first_index + min(max(fraction, 0.0), 0.999)) * step_s
            compute_basis_weights(len(points), step_s, time_s + 1e-9, weights)
            position = evaluate_derivative(points, first_index, weights, 0)
            if index == exempt_gates[first_index, 0] or index == exempt_gates[first_index, 1]:
                z, gradient = _compute_frame_proximity(obstacle, position)
            else:
                z, gradient = _compute_penetration(obstacle, position)
            if z < -5:
                continue
            if z > _COLLISION_VIOLATION:
                collision_s = time_s
            value, slope, curvature = compute_barrier_cost(z)
            cost += _WEIGHT * (value - math.exp(-5.0))
            if len(equations):
                fill_jacobian_row(row, weights, gradient, ZERO, ZERO, ZERO)
                add_cost_term(equations, first_index, row, _WEIGHT * slope, _WEIGHT * curvature)
    return cost, collision_s


@compiled_helper
def _get_knot(points: np.ndarray, i: int) -> Vector:
    """Return the position at the start of step `i`."""
    outer = add(get_point(points, i), get_point(points, i + 3))
    inner = add(get_point(points, i + 1), get_point(points, i + 2))
    return scale_vector(1 / 24, add_scaled(outer, 11.0, inner))


@compiled_helper
def _transform_to_unit_box(obstacle: np.void, position: Vector) -> Vector:
    """Return `position` in the obstacle's axes, in units of its half extents."""
    offset = subtract(position, get_vector(obstacle["position_m"], 0))
    normal = get_vector(obstacle["normal"], 0)
    lateral = get_vector(obstacle["lateral"], 0)
    vertical_m = dot(offset, cross(normal, lateral))
    if obstacle["is_grounded"]:
        vertical_m = max(vertical_m, 0.0)
    return (
        dot(offset, normal) / obstacle["half_depth_m"],
        dot(offset, lateral) / obstacle["half_width_m"],
        vertical_m / obstacle["half_height_m"],
    )


@compiled_helper
def _compute_frame_proximity(obstacle: np.void, position: Vector) -> tuple[float, Vector]:
    """Return the violation of the distance to the frame of a gate that is being passed."""
    offset = subtract(position, get_vector(obstacle["position_m"], 0))
    normal = get_vector(obstacle["normal"], 0)
    axial_m = dot(offset, normal)
    radial = add_scaled(offset, -axial_m, normal)
    radial_m = norm(radial)
    if radial_m > obstacle["half_width_m"]:
        return -np.inf, ZERO
    inside_m = max(obstacle["opening_m"] - radial_m, 0.0)
    from_frame = add_scaled(scale_vector(axial_m, normal), -inside_m / radial_m, radial)
    slope = 10 / obstacle["min_distance_m"]
    z = slope * (obstacle["min_distance_m"] - norm(from_frame))
    return z, scale_vector(-slope / norm(from_frame), from_frame)


@compiled_helper
def _compute_penetration(obstacle: np.void, position: Vector) -> tuple[float, Vector]:
    """Return the scaled penetration depth into a superellipsoid, and its gradient."""
    x, y, z = _transform_to_unit_box(obstacle, position)
    radial = math.sqrt(y * y * y * y + z * z * z * z + 1e-12)
    distance = math.sqrt(x * x + radial)
    normal = get_vector(obstacle["normal"], 0)
    lateral = get_vector(obstacle["lateral"], 0)
    gradient = scale_vector(x / obstacle["half_depth_m"], normal)
    gradient = add_scaled(gradient, y * y * y / (radial * obstacle["half_width_m"]), lateral)
    vertical = cross(normal, lateral)
    gradient = add_scaled(gradient, z * z * z / (radial * obstacle["half_height_m"]), vertical)
    return 12 * (1 - distance), scale_vector(-12 / distance, gradient)
