"""Minimizes time and snap through the goals by damped Newton steps.

The unknowns are the spline's control points and the time at each goal. A call takes a fixed number
of steps from the previous solution, so it is bounded in time and deterministic.
"""

import math

import numpy as np

from holeshot.policies.gates.planning.costs import (
    GRADIENT,
    add_cost_term,
    add_quadratic_cost,
    compute_barrier_cost,
    compute_flight_cost,
    fill_jacobian_row,
)
from holeshot.policies.gates.planning.obstacle_costs import compute_obstacle_cost, find_exempt_gates
from holeshot.policies.gates.planning.spline import (
    BAND,
    SPAN,
    compute_basis_weights,
    evaluate_derivative,
    solve_banded,
)
from holeshot.policies.gates.vectors import (
    ZERO,
    Motion,
    add_scaled,
    compiled,
    compiled_helper,
    dot,
    get_vector,
    norm,
    scale_vector,
    subtract,
)
from holeshot.protocol.units import Vector

_START_STIFFNESS = (2e4, 400.0, 4.0)  # stiffness of position, velocity and acceleration
_SNAP_JUMP_S = 0.04  # a jump in jerk costs as much as making it over this long
_FREE_WEIGHT_FRACTION = 0.005
_DIRECTION_WEIGHT = 0.01  # seconds
_MIN_TIME_TO_GOAL_S = 0.03  # a nearer goal can no longer be influenced
# Columns of a goal time's equation, after its coupling with the control points.
_CURVATURE = BAND
_SLOPE = BAND + 1


@compiled
def optimize_trajectory(
    points: np.ndarray,
    goals: np.ndarray,
    obstacles: np.ndarray,
    limit_rows: np.ndarray,
    start: Motion,
    now_s: float,
    damping: float,
    step_count: int,
) -> tuple[float, float]:
    """Change `points` and the goals' times in place.

    Returns the damping for the next call, and the time of the trajectory's last collision.
    """
    collision_s = -np.inf
    limits = limit_rows[0]
    no_equations = np.empty((0, BAND + 1))
    first_indices = np.zeros(len(goals), np.int64)
    exempt_gates = np.empty((len(points), 2), np.int64)
    point_step = np.empty(points.size)
    time_steps = np.empty(len(goals))
    trial = np.empty((len(points), 3))
    times_s = np.empty(len(goals))
    for _ in range(step_count):
        find_exempt_gates(points, goals, obstacles, limits["step_s"], exempt_gates)
        equations = np.zeros((points.size, BAND + 1))
        time_equations = np.zeros((len(goals), BAND + 2))
        step_fraction = 0.0
        best_cost = np.inf
        for attempt in range(7):  # 0 builds the equations; the rest are the line search
            active_equations = equations if attempt == 0 else no_equations
            for i in range(len(points)):
                for k in range(3):
                    step_m = step_fraction * point_step[3 * i + k] if attempt else 0.0
                    trial[i, k] = points[i, k] - step_m
            for k in range(len(goals)):
                times_s[k] = goals[k]["time_s"] + (
                    step_fraction * time_steps[k] if attempt else 0.0
                )
            cost = _compute_start_cost(trial, limits, start, now_s, active_equations)
            cost += compute_flight_cost(trial, limits, goals, active_equations)
            obstacle_cost, trial_collision_s = compute_obstacle_cost(
                trial, limits["step_s"], obstacles, exempt_gates, active_equations
            )
            cost += obstacle_cost
            cost += _compute_goal_cost(
                trial,
                limits,
                goals,
                times_s,
                now_s,
                active_equations,
                time_equations,
                first_indices,
            )
            if attempt == 0:
                best_cost = cost
                collision_s = trial_collision_s
                step_fraction = _solve_newton_step(
                    equations, time_equations, first_indices, damping, point_step, time_steps
                )
            elif cost < best_cost + 1e-6:
                for i in range(len(points)):
                    for k in range(3):
                        points[i, k] = trial[i, k]
                for k in range(len(goals)):
                    goals[k]["time_s"] = times_s[k]
                damping = max(damping / 2, 0.002) if step_fraction == 1 else min(damping * 1.5, 3.0)
                break
            else:
                step_fraction *= 0.4
    return damping, collision_s


@compiled_helper
def _solve_newton_step(
    equations: np.ndarray,
    time_equations: np.ndarray,
    first_indices: np.ndarray,
    damping: float,
    point_step: np.ndarray,
    time_steps: np.ndarray,
) -> float:
    """Solve with the goal times eliminated. Return the initial fraction for the line search."""
    for k in range(len(time_equations)):
        curvature = time_equations[k, _CURVATURE] = time_equations[k, _CURVATURE] + 100 * damping
        add_cost_term(
            equations,
            first_indices[k],
            time_equations[k],
            -time_equations[k, _SLOPE] / curvature,
            -1 / curvature,
        )
    for i in range(len(point_step)):
        equations[i, 0] += damping
        point_step[i] = equations[i, GRADIENT]
    solve_banded(equations, point_step)
    step_fraction = 1.0
    for k in range(len(time_equations)):
        time_steps[k] = -time_equations[k, _SLOPE]
        for i in range(BAND):
            time_steps[k] += time_equations[k, i] * point_step[3 * first_indices[k] + i]
        time_steps[k] /= time_equations[k, _CURVATURE]
        step_fraction = min(step_fraction, 0.3 / (abs(time_steps[k]) + 1e-9))
    return step_fraction


@compiled_helper
def _compute_start_cost(
    points: np.ndarray, limits: np.void, start: Motion, now_s: float, equations: np.ndarray
) -> float:
    weights = np.empty((SPAN, SPAN))
    first_index = compute_basis_weights(len(points), limits["step_s"], now_s, weights)
    cost = 0.0
    for order in range(4):
        stiffness = _START_STIFFNESS[order] if order < 3 else limits["snap_weight"] / _SNAP_JUMP_S
        error = subtract(evaluate_derivative(points, first_index, weights, order), start[order])
        cost += add_quadratic_cost(equations, first_index, weights, order, stiffness, error)
    return cost


@compiled_helper
def _compute_goal_cost(
    points: np.ndarray,
    limits: np.void,
    goals: np.ndarray,
    times_s: np.ndarray,
    now_s: float,
    equations: np.ndarray,
    time_equations: np.ndarray,
    first_indices: np.ndarray,
) -> float:
    """Return the final time plus each goal's position, direction and speed cost."""
    weights = np.empty((SPAN, SPAN))
    row = np.empty(BAND)
    cost = 0.0
    for k in range(len(goals)):
        goal = goals[k]
        if goal["time_s"] < now_s + _MIN_TIME_TO_GOAL_S:
            continue
        first = compute_basis_weights(len(points), limits["step_s"], times_s[k], weights)
        p = evaluate_derivative(points, first, weights, 0)
        v = evaluate_derivative(points, first, weights, 1)
        a = evaluate_derivative(points, first, weights, 2)
        normal = get_vector(goal["normal"], 0)
        error = subtract(p, get_vector(goal["position_m"], 0))
        axial_m = dot(error, normal)
        # The position error is nearly free within `free_radius_m` of the centre, in the plane.
        radial = add_scaled(error, -axial_m, normal)
        radial_m = norm(radial)
        free_m = min(goal["free_radius_m"], radial_m)
        extra_weight = goal["position_weight"] * (1 - _FREE_WEIGHT_FRACTION)
        axial_weight = extra_weight * free_m / radial_m
        radial_weight = axial_weight if free_m < radial_m else 0.0
        plane_weight = goal["position_weight"] - axial_weight
        cost -= extra_weight * free_m * (radial_m - free_m) / 2
        stop_weight = goal["velocity_weight"]
        value, slope, curvature, gradient = _compute_direction_cost(goal, limits, v)
        is_last = k == len(goals) - 1
        cost += value + axial_weight * axial_m * axial_m / 2 + times_s[k] * is_last
        cost += add_quadratic_cost(equations, first, weights, 0, plane_weight, error)
        cost += add_quadratic_cost(equations, first, weights, 1, stop_weight, v)
        if not len(equations):
            continue
        fill_jacobian_row(row, weights, normal, ZERO, ZERO, ZERO)
        add_cost_term(equations, first, row, axial_weight * axial_m, axial_weight)
        outward = scale_vector(1 / radial_m, radial)
        fill_jacobian_row(row, weights, outward, ZERO, ZERO, ZERO)
        add_cost_term(equations, first, row, 0.0, radial_weight)
        fill_jacobian_row(row, weights, ZERO, gradient, ZERO, ZERO)
        add_cost_term(equations, first, row, slope, curvature)
        lateral_curvature = slope * _get_direction_scale(limits) / norm(v)
        add_quadratic_cost(equations, first, weights, 1, lateral_curvature, ZERO)
        first_indices[k] = first
        time_slope = dot(gradient, a)
        position_coupling = add_scaled(
            scale_vector(plane_weight, v), axial_weight * dot(v, normal), normal
        )
        error_slope = dot(position_coupling, error) + stop_weight * dot(v, a)
        position_coupling = add_scaled(position_coupling, radial_weight * dot(v, outward), outward)
        velocity_coupling = add_scaled(
            scale_vector(stop_weight, a), curvature * time_slope, gradient
        )
        fill_jacobian_row(
            time_equations[k], weights, position_coupling, velocity_coupling, ZERO, ZERO
        )
        time_equations[k, _CURVATURE] = dot(position_coupling, v) + dot(velocity_coupling, a)
        time_equations[k, _SLOPE] = error_slope + slope * time_slope + is_last
    return cost


@compiled_helper
def _get_direction_scale(limits: np.void) -> float:
    return 20 / limits["speed_mps"] + 1.5


@compiled_helper
def _compute_direction_cost(
    goal: np.void, limits: np.void, velocity: Vector
) -> tuple[float, float, float, Vector]:
    """Penalize an oblique or slow pass. Return the barrier's derivatives and its gradient."""
    if goal["max_slope"] <= 0:
        return 0.0, 0.0, 0.0, ZERO
    normal = get_vector(goal["normal"], 0)
    forward_mps = dot(velocity, normal)
    lateral = add_scaled(velocity, -forward_mps, normal)
    min_speed_mps = limits["min_pass_speed_mps"] * (goal["velocity_weight"] == 0) + 0.2
    lateral_mps = math.hypot(norm(lateral), min_speed_mps * goal["max_slope"])
    scale = _get_direction_scale(limits)
    violation = scale * (lateral_mps - goal["max_slope"] * forward_mps)
    value, slope, curvature = compute_barrier_cost(violation)
    gradient = add_scaled(
        scale_vector(scale / lateral_mps, lateral), -scale * goal["max_slope"], normal
    )
    return (
        _DIRECTION_WEIGHT * value,
        _DIRECTION_WEIGHT * slope,
        _DIRECTION_WEIGHT * curvature,
        gradient,
    )
