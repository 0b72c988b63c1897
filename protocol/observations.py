"""The state observation of `Race-v0`, built from a Hello and a Frame alone.

The environment and the bridge both use this module, so a policy gets the same input in training
and in flight. `fill_state_observation` and its helpers are plain Python that numba can compile.
"""

from collections.abc import Sequence

import numpy as np

from holeshot.protocol.course import END_RADIUS_M, Gate, GateGeometry, to_gate_axes
from holeshot.protocol.errors import InputError
from holeshot.protocol.messages import Frame, Hello
from holeshot.protocol.rotations import invert_quaternion, rotate_vector, subtract
from holeshot.protocol.units import Quaternion, Vector

STATE_SIZE = 32
_SCALE = 0.2  # brings metres, m/s and rad/s to about unit range


def build_state_observation(hello: Hello, frame: Frame) -> np.ndarray:
    """Return the float32 observation of length STATE_SIZE that docs/gymnasium.md describes.

    Raises:
        InputError: If `hello` has no course, or `frame` has no odometry or no `next_gate`.
    """
    course = hello.course
    odometry = frame.odometry
    if course is None or odometry is None or frame.next_gate is None:
        raise InputError("the state observation needs a course, odometry and next_gate")
    targets = list_targets(course.gates, course.end_m)
    counts = len(course.gates), course.laps, course.end_m is not None
    observation = np.empty(STATE_SIZE, np.float32)
    fill_state_observation(
        observation,
        odometry.position_m,
        odometry.velocity_mps,
        odometry.world_from_body,
        odometry.rates_radps,
        targets[get_target_index(frame.next_gate, *counts)].geometry,
        targets[get_target_index(frame.next_gate + 1, *counts)].geometry,
    )
    return observation


def list_targets(gates: Sequence[Gate], end_m: Vector | None) -> tuple[Gate, ...]:
    """Return one lap's gates, followed by the end point as a waypoint if there is one."""
    end = [Gate(end_m, 0.0, 2 * END_RADIUS_M, shape="waypoint")] if end_m else []
    return (*gates, *end)


def get_target_index(next_gate: int, gate_count: int, laps: int, has_end: bool) -> int:
    """Return the index in `list_targets` of the target after `next_gate` passes."""
    return gate_count if has_end and next_gate >= laps * gate_count else next_gate % gate_count


def fill_state_observation(
    observation: np.ndarray,
    position_m: Vector,
    velocity_mps: Vector,
    world_from_body: Quaternion,
    rates_radps: Vector,
    target: GateGeometry,
    following: GateGeometry,
) -> None:
    body_from_world = invert_quaternion(world_from_body)
    store_scaled(observation, 0, rotate_vector(body_from_world, velocity_mps), _SCALE)
    store_scaled(observation, 3, rotate_vector(body_from_world, (0.0, 0.0, 1.0)), 1.0)
    store_scaled(observation, 6, rates_radps, _SCALE)
    observation[9] = position_m[2] * _SCALE
    x, y, z = to_gate_axes(target, subtract(position_m, target.position_m))
    # Saturating, so that centimetres are resolved near the opening.
    store_scaled(observation, 10, (x / (1 + abs(x)), y / (1 + abs(y)), z / (1 + abs(z))), 2.0)
    store_scaled(observation, 13, to_gate_axes(target, velocity_mps), _SCALE)
    for start, gate in ((16, target), (24, following)):
        offset_m = subtract(gate.position_m, position_m)
        store_scaled(observation, start, rotate_vector(body_from_world, offset_m), _SCALE)
        direction = rotate_vector(body_from_world, gate.forward)
        store_scaled(observation, start + 3, direction, 0.0 if gate.is_waypoint else 1.0)
        observation[start + 6] = gate.half_width_m
        observation[start + 7] = gate.half_height_m


def store_scaled(array: np.ndarray, start: int, vector: Vector, scale: float) -> None:
    for axis in range(3):
        array[start + axis] = vector[axis] * scale
