"""The compiled step of many races, built from the functions that `Simulator` calls.

numba's cache does not notice changes to those functions: touch this file after editing one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from holeshot.protocol import course, observations
from holeshot.protocol.observations import fill_state_observation, get_target_index
from holeshot.protocol.units import Vector
from holeshot.simulators import geometry, stabiliser
from holeshot.simulators.builtin.quad import QUAD_DTYPE, fly_quad
from holeshot.simulators.compiled import (
    EPISODE_CHANNEL,
    compiled,
    get_quaternion,
    get_uniform,
    get_vector,
    store,
)
from holeshot.simulators.geometry import (
    NO_CROSSING,
    find_crossing,
    find_nearest_obstacle,
    get_distance_m,
)
from holeshot.simulators.race import get_leg_timeout_s
from holeshot.simulators.sensors import (
    CAMERA_DTYPE,
    IMU_RATE_HZ,
    ODOMETRY_DTYPE,
    ODOMETRY_NOISE_LENGTH,
    STATE_LENGTH,
    add_to_history,
    capture_delayed,
    measure_odometry,
)
from holeshot.simulators.stabiliser import clamp, compute_lift, track_sticks

for _function in (
    course.to_gate_axes,
    observations.fill_state_observation,
    observations.get_target_index,
    observations.store_scaled,
    geometry.find_crossing,
    geometry.find_nearest_obstacle,
    geometry.get_distance_m,
    geometry.get_gate_distance_m,
    geometry.get_opening_margin_m,
    geometry.get_pole_distance_m,
    stabiliser.clamp,
    stabiliser.compute_lift,
    stabiliser.track_sticks,
    stabiliser.track_thrust_direction,
    get_leg_timeout_s,
):
    register_jitable(_function)

FPS = 60
GATE_REWARD = 2.0
FINISH_REWARD = 10.0
CRASH_REWARD = -5.0
_TICKS_PER_STEP = IMU_RATE_HZ // FPS

OUTCOMES = ("", "finished", "hit the ground", "hit an obstacle", "left the arena", "timed out")
RUNNING, FINISHED, HIT_GROUND, HIT_OBSTACLE, LEFT_ARENA, TIMED_OUT = range(len(OUTCOMES))

# These two have the attributes of GateGeometry and Pole.
GATE_DTYPE = np.dtype(
    [(name, float, 3) for name in ("position_m", "forward", "left", "up")]
    + [(name, float) for name in ("half_width_m", "half_height_m", "frame_m")]
    + [("is_round", bool), ("is_waypoint", bool)],
    align=True,
)
POLE_DTYPE = np.dtype([("top_m", float, 3), ("radius_m", float)], align=True)
EPISODE_DTYPE = np.dtype(
    [
        # Copied from the episode's variant at a reset.
        ("variant", np.int64),
        ("gate_count", np.int64),
        ("pole_count", np.int64),
        ("laps", np.int64),
        ("has_end", bool),
        ("speed_mps", float),
        ("floor_m", float),
        ("arena_centre_m", float, 3),
        ("arena_radius_m", float),
        # Progress.
        ("noise_seed", np.int64),
        ("outcome", np.int64),
        ("step_count", np.int64),
        ("next_gate", np.int64),
        ("deadline_s", float),
        ("is_airborne", bool),
        ("free_centre_m", float, 3),  # as in Obstacles
        ("free_radius_m", float),
        ("height_loop", float, 2),
        ("has_new_frame", bool),
        ("camera_state", float, STATE_LENGTH),
        ("measured_state", float, STATE_LENGTH),
        ("odometry", ODOMETRY_DTYPE),
        ("quad", QUAD_DTYPE),
        ("camera", CAMERA_DTYPE),
    ],
    align=True,
)


class VehicleLimits(NamedTuple):
    """The attributes of Vehicle that compiled code reads."""

    max_thrust_mps2: float
    max_rates_radps: Vector
    stick_tilt_rad: float
    stick_climb_mps: float
    stick_yaw_radps: float
    radius_m: float
    drag_per_s: float
    response_s: float


class Variants(NamedTuple):
    """The races that an episode is drawn from. The first axis of each table is the variant."""

    initial_episodes: np.ndarray
    true_targets: np.ndarray  # the gates of one lap, then the end point if there is one
    prior_targets: np.ndarray  # the same, as the Hello gives them
    poles: np.ndarray
    noise: np.ndarray  # unit normal values, read from a random offset


@compiled
def reset_episodes(
    episodes: np.ndarray, variants: Variants, seeds: np.ndarray, mask: np.ndarray, out: np.ndarray
) -> None:
    """Start an episode from `seeds` wherever `mask` is true, and write its observation to `out`."""
    for index in range(len(episodes)):
        if mask[index]:
            _reset(episodes, index, variants, seeds[index])
            _observe(episodes[index], variants.prior_targets, variants.noise, out[index])


@compiled
def step_episodes(
    episodes: np.ndarray,
    variants: Variants,
    vehicle: VehicleLimits,
    is_sticks: bool,
    actions: np.ndarray,
    out: np.ndarray,
    rewards: np.ndarray,
) -> None:
    """Advance each episode by one frame, or restart it if it ended in the previous step."""
    _, true_targets, prior_targets, poles, noise = variants
    for index in range(len(episodes)):
        episode = episodes[index]
        if episode.outcome == RUNNING:
            action = (
                clamp(actions[index, 0], 1.0),
                clamp(actions[index, 1], 1.0),
                clamp(actions[index, 2], 1.0),
                clamp(actions[index, 3], 1.0),
            )
            rewards[index] = _step(episode, true_targets, poles, vehicle, is_sticks, action)
        else:
            _reset(episodes, index, variants, episode.noise_seed)
            rewards[index] = 0.0
        _observe(episode, prior_targets, noise, out[index])


@compiled
def _get_index(seed: int, channel: int, index: int, count: int) -> int:
    return int((get_uniform(seed, channel, index) + 1) / 2 * count)


@compiled
def _reset(episodes: np.ndarray, index: int, variants: Variants, seed: int) -> None:
    """Each episode's `noise_seed` seeds the next one, so `seed` fixes the whole sequence."""
    variant = _get_index(seed, EPISODE_CHANNEL, 0, len(variants.initial_episodes))
    episodes[index] = variants.initial_episodes[variant]
    episode = episodes[index]
    noise_seed = _get_index(seed, EPISODE_CHANNEL, 1, 1 << 62)
    episode.noise_seed = noise_seed
    episode.quad.noise_seed = episode.odometry.noise_seed = episode.camera.noise_seed = noise_seed
    start = _get_index(seed, EPISODE_CHANNEL, 2, len(variants.noise) - 6)
    episode.odometry.drift_noise[:] = variants.noise[start : start + 5]
    episode.odometry.yaw_drift_radps *= math.copysign(1.0, variants.noise[start + 5])
    _restart_timeout(episode, variants.true_targets[variant, 0])


@compiled
def _get_target(episode: Any, targets: np.ndarray, next_gate: int) -> Any:
    index = get_target_index(next_gate, episode.gate_count, episode.laps, episode.has_end)
    return targets[episode.variant, index]


@compiled
def _restart_timeout(episode: Any, target: Any) -> None:
    length_m = get_distance_m(get_vector(episode.quad.state, 0), target.position_m)
    episode.deadline_s = episode.quad.time_s + get_leg_timeout_s(length_m, episode.speed_mps)


@compiled
def _step(
    episode: Any,
    targets: np.ndarray,
    poles: np.ndarray,
    vehicle: VehicleLimits,
    is_sticks: bool,
    action: tuple[float, float, float, float],
) -> float:
    """Fly `action` for one frame, and return the reward."""
    state = episode.quad.state
    target = _get_target(episode, targets, episode.next_gate)
    position_m = get_vector(state, 0)
    reward = get_distance_m(position_m, target.position_m)
    episode.step_count += 1
    for _ in range(_TICKS_PER_STEP):
        rates = _track_action(episode, vehicle, is_sticks, action)
        floor_m = -math.inf if episode.is_airborne else episode.floor_m
        fly_quad(episode.quad, rates, 1 / IMU_RATE_HZ, floor_m)
        if episode.camera.delay_s:
            add_to_history(episode.camera, state)
        previous_m = position_m
        position_m = get_vector(state, 0)
        episode.outcome = _find_crash(episode, position_m, targets, poles, vehicle.radius_m)
        if episode.outcome != RUNNING:
            reward += CRASH_REWARD
        elif find_crossing(target, previous_m, position_m) != NO_CROSSING:
            episode.next_gate += 1
            reward += GATE_REWARD - get_distance_m(position_m, target.position_m)
            target = _get_target(episode, targets, episode.next_gate)
            reward += get_distance_m(position_m, target.position_m)
            _restart_timeout(episode, target)
            if episode.next_gate == episode.laps * episode.gate_count + episode.has_end:
                episode.outcome = FINISHED
                reward += FINISH_REWARD
        elif episode.quad.time_s > episode.deadline_s:
            episode.outcome = TIMED_OUT
        if episode.outcome != RUNNING:
            break
    return reward - get_distance_m(position_m, target.position_m)


@compiled
def _track_action(
    episode: Any, vehicle: Any, is_sticks: bool, action: tuple[float, float, float, float]
) -> tuple[float, float, float, float]:
    """Return the thrust and body rates for an action whose values are from -1 to 1."""
    if not is_sticks:
        x, y, z = vehicle.max_rates_radps
        return (action[0] + 1) / 2, action[1] * x, action[2] * y, action[3] * z
    state = episode.quad.state
    loop = episode.height_loop[0], episode.height_loop[1]
    climb_mps = action[0] * vehicle.stick_climb_mps
    lift, loop = compute_lift(vehicle, loop, climb_mps, state[2], state[5], 1 / IMU_RATE_HZ)
    store(episode.height_loop, 0, loop)
    return track_sticks(vehicle, action, lift, get_quaternion(state, 6))


@compiled
def _find_crash(episode: Any, position_m: Vector, targets: Any, poles: Any, radius_m: float) -> int:
    if position_m[2] > radius_m:
        episode.is_airborne = True
    elif episode.is_airborne:
        return HIT_GROUND
    if get_distance_m(position_m, episode.arena_centre_m) > episode.arena_radius_m:
        return LEFT_ARENA
    if get_distance_m(position_m, episode.free_centre_m) >= episode.free_radius_m:
        distance_m, _ = find_nearest_obstacle(
            targets[episode.variant, : episode.gate_count],
            poles[episode.variant, : episode.pole_count],
            position_m,
        )
        store(episode.free_centre_m, 0, position_m)
        episode.free_radius_m = distance_m - radius_m
    return HIT_OBSTACLE if episode.free_radius_m < 0 else RUNNING


@compiled
def _observe(episode: Any, targets: np.ndarray, noise: np.ndarray, out: np.ndarray) -> None:
    """Write the state observation to `out`. A dropped frame leaves the previous one there."""
    camera = episode.camera
    state = episode.measured_state
    time_s = episode.quad.time_s
    if camera.delay_s:
        episode.has_new_frame = capture_delayed(
            camera, episode.step_count, time_s, episode.camera_state, state
        )
        if not episode.has_new_frame:
            return
    else:
        episode.has_new_frame = True
        for index in range(STATE_LENGTH):
            state[index] = episode.camera_state[index] = episode.quad.state[index]
    offset_count = len(noise) - ODOMETRY_NOISE_LENGTH
    start = _get_index(episode.noise_seed, EPISODE_CHANNEL + 1, episode.step_count, offset_count)
    measure_odometry(episode.odometry, state, time_s - camera.declared_delay_s, noise[start:])
    fill_state_observation(
        out,
        get_vector(state, 0),
        get_vector(state, 3),
        get_quaternion(state, 6),
        get_vector(state, 10),
        _get_target(episode, targets, episode.next_gate),
        _get_target(episode, targets, episode.next_gate + 1),
    )
