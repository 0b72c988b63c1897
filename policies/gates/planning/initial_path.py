"""The optimizer's initial path to a goal, which decides on which side each frame is passed."""

import math

import numpy as np

from holeshot.policies.gates.vectors import add_scaled, cross, dot, norm, subtract
from holeshot.protocol.units import Vector


def read_vector(row: np.void, name: str) -> Vector:
    x, y, z = row[name].tolist()
    return x, y, z


def is_aligned(start_m: Vector, velocity_mps: Vector, goal: np.void) -> bool:
    """Return whether the drone is in front of the gate and flying towards it."""
    to_goal = subtract(read_vector(goal, "position_m"), start_m)
    distance_m = norm(to_goal)
    is_in_front = dot(to_goal, read_vector(goal, "normal")) > 0.5 * distance_m
    return is_in_front and dot(to_goal, velocity_mps) > 0.6 * distance_m * math.hypot(*velocity_mps)


def clear_frame(position_m: Vector, frame: np.void, direction: Vector) -> Vector:
    """Move a position near a gate that was just passed along `direction`, until it is clear."""
    offset_m = subtract(position_m, read_vector(frame, "position_m"))
    if norm(offset_m) > 1.5 * frame["half_width_m"]:
        return position_m
    shortfall_m = 1.5 * float(frame["half_depth_m"]) - dot(offset_m, direction)
    return add_scaled(position_m, max(shortfall_m, 0.0), direction)


def find_waypoints(
    start_m: Vector,
    exit_m: Vector,
    previous_frame: np.void | None,
    goal: np.void,
    next_frame: np.void | None,
) -> list[Vector]:
    """Return a polyline through `exit_m` to `goal` that avoids the frame at each end."""
    centre = read_vector(goal, "position_m")
    waypoints = [start_m, exit_m]
    entry = centre
    if next_frame is not None:
        lead_m = 1.2 * min(float(next_frame["half_width_m"]), math.dist(start_m, centre) / 2)
        entry = add_scaled(centre, -lead_m, read_vector(goal, "normal"))
    for frame in previous_frame, next_frame:
        if frame is not None:
            waypoints += _find_bypass(frame, waypoints[-1], entry)
    return [*waypoints, entry, centre]


def _find_bypass(frame: np.void, start_m: Vector, end_m: Vector) -> list[Vector]:
    """Return two waypoints beside `frame` if the straight line crosses it, otherwise none."""
    centre = read_vector(frame, "position_m")
    normal = read_vector(frame, "normal")
    lateral = read_vector(frame, "lateral")
    vertical = cross(normal, lateral)
    start_axial_m = dot(subtract(start_m, centre), normal)
    end_axial_m = dot(subtract(end_m, centre), normal)
    if start_axial_m * end_axial_m >= 0:
        return []
    fraction = start_axial_m / (start_axial_m - end_axial_m)
    crossing = subtract(add_scaled(start_m, fraction, subtract(end_m, start_m)), centre)
    half_width_m = float(frame["half_width_m"])
    half_height_m = float(frame["half_height_m"])
    y = dot(crossing, lateral) / half_width_m
    z = dot(crossing, vertical) / half_height_m
    if abs(y) > 1.3 or (not frame["is_grounded"] and z < -1.3):
        return []
    if abs(normal[2]) > 0.7 and abs(z) > abs(y):  # a dive gate can be passed on any side
        z = math.copysign(max(abs(z), 1.4), z)
    else:
        y = math.copysign(1.4, y)
    beside = add_scaled(add_scaled(centre, y * half_width_m, lateral), z * half_height_m, vertical)
    axial_m = math.copysign(frame["half_depth_m"], start_axial_m)
    return [add_scaled(beside, axial_m, normal), add_scaled(beside, -axial_m, normal)]


def sample_path(
    waypoints: list[Vector],
    initial_mps: float,
    cruise_mps: float,
    acceleration_mps2: float,
    step_s: float,
) -> tuple[np.ndarray, float]:
    """Return points `step_s` apart along and slightly past `waypoints`, and the duration."""
    path = np.array(waypoints)
    arc_lengths = np.concatenate([[0.0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])
    speed = initial_mps
    travelled = [0.0]
    while travelled[-1] < arc_lengths[-1]:
        speed += min(
            max(cruise_mps - speed, -acceleration_mps2 * step_s), acceleration_mps2 * step_s
        )
        travelled.append(travelled[-1] + speed * step_s)
    step_count = len(travelled) - 1 - (travelled[-1] - arc_lengths[-1]) / max(speed * step_s, 1e-9)
    direction = next(
        (path[-1] - p for p in path[::-1] if math.dist(p, path[-1]) > 1e-3), np.zeros(3)
    )
    distances = np.concatenate([travelled[1:], travelled[-1] + speed * step_s * np.arange(1, 6)])
    points = np.column_stack([np.interp(distances, arc_lengths, axis) for axis in path.T])
    overshoot = np.maximum(distances - arc_lengths[-1], 0) / max(math.hypot(*direction), 1e-3)
    return points + np.outer(overshoot, direction), step_count * step_s
