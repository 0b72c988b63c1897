"""Trajectory cost in seconds: duration, snap, and a barrier for each constraint.

Every term is a function of position and its derivatives at one time. It adds its gradient and
Gauss-Newton Hessian to `equations`, unless `equations` is empty.
"""

import math

import numpy as np

from holeshot.policies.gates.planning.spline import (
    BAND,
    SPAN,
    compute_basis_weights,
    evaluate_derivative,
)
from holeshot.policies.gates.vectors import (
    ZERO,
    add_scaled,
    compiled_helper,
    dot,
    get_vector,
    norm,
    normalize,
    scale_vector,
    subtract,
)
from holeshot.protocol.units import GRAVITY_MPS2, Vector

LIMITS = np.dtype(
    [
        (name, float)
        for name in (
            "step_s",
            "max_speed_mps",  # upper bounds of `speed_mps`, and of `thrust_mps2` above hover
            "max_spare_mps2",
            "speed_mps",
            "min_pass_speed_mps",  # slower passes could turn inside the frame
            "thrust_mps2",
            "braking_mps2",
            "rate_radps",
            "drag_per_s",  # of the rotors, at racing thrust
            "drag_per_m",  # of the body
            "floor_m",
            "snap_weight",
            "min_view_sine",  # of the elevation in body axes at which a gate is in view
            "max_view_sine",
        )
    ]
)
GOAL = np.dtype(
    [
        ("position_m", float, 3),
        ("normal", float, 3),  # the direction of travel; zero for a waypoint
        ("time_s", float),
        ("max_slope", float),  # tangent of the maximum angle to the gate's normal
        ("position_weight", float),  # s per m^2 of position error
        ("free_radius_m", float),  # how far from a gate's centre the plan may cut the corner
        ("velocity_weight", float),  # s per (m/s)^2 of speed
        ("view_weight", float),  # s per s that the gate is out of view
        ("unobserved", float),  # 1 if it must first be observed from the front
        ("stop_margin_m", float),  # if positive, the drone must be able to stop this far before it
        ("obstacle", int),  # index of its frame in the obstacles, or -1
    ]
)
GRADIENT = BAND  # the column of `equations` that follows the banded Hessian
_STEEPNESS = 20.0
_BARRIER_WEIGHT = 1 / (_STEEPNESS - 1)  # balances the time saved exactly at the limit
_VIEW_START_S = 1.0  # before a goal
_VIEW_END_S = 0.2
_FRONTAL_START_S = 0.65
_FRONTAL_COSINE = 0.7


@compiled_helper
def compute_barrier_cost(z: float) -> tuple[float, float, float]:
    """Return exp(z), continued above 1 as a parabola, and its two derivatives."""
    if z < 1:
        value = math.exp(z)
        return value, value, value
    return math.e * (1 + z * z) / 2, math.e * z, math.e


@compiled_helper
def add_cost_term(
    equations: np.ndarray, first_index: int, row: np.ndarray, slope: float, curvature: float
) -> None:
    """Add a function of one quantity, whose gradient over five control points is `row`."""
    for i in range(BAND):
        equations[3 * first_index + i, GRADIENT] += slope * row[i]
        factor = curvature * row[i]
        for k in range(BAND - i):
            equations[3 * first_index + i, k] += factor * row[i + k]


@compiled_helper
def fill_jacobian_row(
    row: np.ndarray,
    weights: np.ndarray,
    position_gradient: Vector,
    velocity_gradient: Vector,
    acceleration_gradient: Vector,
    jerk_gradient: Vector,
) -> None:
    for i in range(SPAN):
        total = add_scaled(
            scale_vector(weights[0, i], position_gradient), weights[1, i], velocity_gradient
        )
        total = add_scaled(
            add_scaled(total, weights[2, i], acceleration_gradient), weights[3, i], jerk_gradient
        )
        row[3 * i], row[3 * i + 1], row[3 * i + 2] = total


@compiled_helper
def add_quadratic_cost(
    equations: np.ndarray,
    first_index: int,
    weights: np.ndarray,
    order: int,
    stiffness: float,
    error: Vector,
) -> float:
    """Add and return stiffness * |error|^2 / 2 for the derivative of this `order`."""
    if len(equations):
        for i in range(SPAN):
            factor = stiffness * weights[order, i]
            for axis in range(3):
                equations[3 * (first_index + i) + axis, GRADIENT] += factor * error[axis]
                for k in range(SPAN - i):
                    equations[3 * (first_index + i) + axis, 3 * k] += factor * weights[order, i + k]
    return stiffness * dot(error, error) / 2


@compiled_helper
def compute_flight_cost(
    points: np.ndarray, limits: np.void, goals: np.ndarray, equations: np.ndarray
) -> float:
    """Return the cost of snap, speed, thrust, body rates, floor and view over all steps."""
    weights = np.empty((SPAN, SPAN))
    row = np.empty(BAND)
    step_s = limits["step_s"]
    compute_basis_weights(len(points), step_s, 0.0, weights)
    cost = 0.0
    goal_index = 0
    for first_index in range(len(points) - SPAN + 1):
        snap = evaluate_derivative(points, first_index, weights, 4)
        stiffness = limits["snap_weight"] * step_s
        cost += add_quadratic_cost(equations, first_index, weights, 4, stiffness, snap)
        if first_index == 0:
            continue
        p = evaluate_derivative(points, first_index, weights, 0)
        v = evaluate_derivative(points, first_index, weights, 1)
        a = evaluate_derivative(points, first_index, weights, 2)
        j = evaluate_derivative(points, first_index, weights, 3)
        speed = norm(v)
        drag = limits["drag_per_s"] + limits["drag_per_m"] * speed
        force = add_scaled((a[0], a[1], a[2] + GRAVITY_MPS2), drag, v)
        thrust = norm(force)
        jerk = norm(j)
        while goal_index < len(goals) and (
            goals[goal_index]["time_s"] < first_index * step_s + _VIEW_END_S
            or goals[goal_index]["view_weight"] == 0
        ):
            goal_index += 1
        for constraint in range(8):
            position_gradient = velocity_gradient = force_gradient = jerk_gradient = ZERO
            weight = _BARRIER_WEIGHT * step_s
            if constraint == 0:
                z, position_gradient, slope = _compute_speed_violation(
                    p, speed, first_index * step_s, goals, limits
                )
                velocity_gradient = scale_vector(slope / speed, v)
            elif constraint == 1:
                z = _STEEPNESS * (thrust / limits["thrust_mps2"] - 1)
                force_gradient = scale_vector(_STEEPNESS / (limits["thrust_mps2"] * thrust), force)
            elif constraint == 2:  # jerk over thrust bounds the body rates
                per_jerk = 1 / (2.5 * limits["rate_radps"])
                z = jerk * per_jerk - thrust / 2.5
                jerk_gradient = scale_vector(per_jerk / jerk, j)
                force_gradient = scale_vector(-1 / (2.5 * thrust), force)
            elif constraint == 3:  # never upside down
                z = 1.0 - force[2]
                force_gradient = (0.0, 0.0, -1.0)
            elif constraint == 4:
                z = (limits["floor_m"] - p[2]) / 0.05
                position_gradient = (0.0, 0.0, -1 / 0.05)
            elif goal_index == len(goals):
                break
            else:
                time_to_goal_s = goals[goal_index]["time_s"] - first_index * step_s
                z, fraction, position_gradient, force_gradient = _compute_view_violation(
                    constraint, p, force, goals[goal_index], time_to_goal_s, limits
                )
                weight = step_s * goals[goal_index]["view_weight"] * fraction
            if z < -5 or weight <= 0:
                continue
            value, slope, curvature = compute_barrier_cost(z)
            cost += weight * (value - math.exp(-5.0))
            if len(equations):
                drag_slope = limits["drag_per_m"] * dot(force_gradient, v) / speed
                total_velocity_gradient = add_scaled(
                    add_scaled(velocity_gradient, drag, force_gradient), drag_slope, v
                )
                fill_jacobian_row(
                    row,
                    weights,
                    position_gradient,
                    total_velocity_gradient,
                    force_gradient,
                    jerk_gradient,
                )
                add_cost_term(equations, first_index, row, weight * slope, weight * curvature)
                if constraint < 3:  # a norm also has curvature across its direction
                    magnitude = (speed, thrust, jerk)[constraint]
                    lateral_curvature = (
                        weight
                        * slope
                        * norm((velocity_gradient, force_gradient, jerk_gradient)[constraint])
                        / magnitude
                    )
                    add_quadratic_cost(
                        equations, first_index, weights, constraint + 1, lateral_curvature, ZERO
                    )
    return cost


@compiled_helper
def _compute_speed_violation(
    p: Vector, speed: float, time_s: float, goals: np.ndarray, limits: np.void
) -> tuple[float, Vector, float]:
    """Return the violation and its gradients by position and speed.

    Before an unobserved gate, the limit is the speed from which the drone can stop in time.
    """
    limit_mps = limits["speed_mps"]
    limit_gradient = ZERO
    for index in range(len(goals)):
        goal = goals[index]
        if goal["stop_margin_m"] > 0 and goal["time_s"] > time_s:
            offset = subtract(p, get_vector(goal["position_m"], 0))
            distance_m = max(norm(offset) - goal["stop_margin_m"], 0.0)
            floor_mps = 1.5 * limits["min_pass_speed_mps"]
            stop_mps = math.sqrt(2 * limits["braking_mps2"] * distance_m + floor_mps * floor_mps)
            if stop_mps < limit_mps:
                limit_mps = stop_mps
                slope = limits["braking_mps2"] / stop_mps if distance_m > 0 else 0.0
                limit_gradient = scale_vector(slope, normalize(offset))
            break
    slope = _STEEPNESS / limits["speed_mps"]
    return slope * (speed - limit_mps), scale_vector(-slope, limit_gradient), slope


@compiled_helper
def _compute_view_violation(
    constraint: int, p: Vector, force: Vector, goal: np.void, time_to_goal_s: float, limits: np.void
) -> tuple[float, float, Vector, Vector]:
    """Return violation, weight and gradients: goal below view (5), above (6) or oblique (7)."""
    to_goal = subtract(get_vector(goal["position_m"], 0), p)
    distance = norm(to_goal) + 0.3
    line_of_sight = normalize(to_goal)
    up = normalize(force)
    if constraint == 7:
        normal = get_vector(goal["normal"], 0)
        view_cosine = dot(line_of_sight, normal)
        fraction = goal["unobserved"] * min((_FRONTAL_START_S - time_to_goal_s) / 0.2, 1.0)
        position_gradient = scale_vector(
            10 / distance, add_scaled(normal, -view_cosine, line_of_sight)
        )
        return 10 * (_FRONTAL_COSINE - view_cosine), fraction, position_gradient, ZERO
    sine = dot(line_of_sight, up)
    scale, limit_sine = (
        (-8.0, limits["min_view_sine"]) if constraint == 5 else (16.0, limits["max_view_sine"])
    )
    position_gradient = scale_vector(-scale / distance, add_scaled(up, -sine, line_of_sight))
    force_gradient = scale_vector(scale / norm(force), add_scaled(line_of_sight, -sine, up))
    return (
        scale * (sine - limit_sine),
        min((_VIEW_START_S - time_to_goal_s) / 0.3, 1.0),
        position_gradient,
        force_gradient,
    )
