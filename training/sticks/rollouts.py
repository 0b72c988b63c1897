"""DAgger rollouts: the student flies, and the teacher labels each frame with its own action."""

import cmath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from holeshot.policies.sticks.policy import InputPreprocessor, SticksPolicy
from holeshot.policies.sticks.preprocessing import HEIGHT, WIDTH
from holeshot.protocol import Control, InputError, Pose, Reply
from holeshot.simulators.builtin.render import Paint, textures
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.builtin.stadium.environment import Stadium, StadiumAppearance
from holeshot.simulators.builtin.stadium.layout import get_centerline
from holeshot.simulators.builtin.stadium.quad import get_camera_for_width
from holeshot.simulators.builtin.stadium.random_paths import generate_track
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import Track, load_track
from holeshot.training.sticks.capture import capture_frame
from holeshot.training.sticks.pilots import PilotProfile, ScriptedPilot

# The expert, on the centerline and with a margin of acceleration for the student's errors.
TEACHER = PilotProfile(32.0, 0.83, 0.32, 0.5)
FIRST_SEED = 1 << 32  # of training paths and appearances; evaluation uses lower seeds
LANE_VISIBLE_COLUMN = 2  # lane columns: offset, direction, visibility, then look-ahead values
_WAYPOINTS_M = (4, 8, 13, 19, 27, 37)
_LIMITS_M = (0, 4, 9, 14)
LANE_COLUMN_COUNT = LANE_VISIBLE_COLUMN + 3 + 2 * len(_WAYPOINTS_M) + len(_LIMITS_M)
# Each view is labelled for the true velocity and for perturbed ones, which needs no rendering.
_VELOCITY_SPREADS = np.array([0.0, 0.5, 1.0, 2.5])
ROLLOUT_SAMPLE = np.dtype(
    [
        ("view", "u1", (HEIGHT, WIDTH, 3)),
        ("velocities", "f4", (len(_VELOCITY_SPREADS), 2)),
        ("sticks", "f4", (len(_VELOCITY_SPREADS), 4)),
        ("lane", "f4", LANE_COLUMN_COUNT),
    ]
)
_FRAMES_PER_TRACK = 300
_ROLLOUT_S = 9.0
_MAX_OFFSET_M = 7.0


def collect_rollouts(student: Path | None, seed: tuple[int, ...], count: int) -> np.ndarray:
    """Return `count` samples from new tracks. Without `student`, the teacher flies with noise."""
    cv2.setNumThreads(1)
    rng = np.random.default_rng(seed)
    samples = np.empty(count, ROLLOUT_SAMPLE)
    sample_count = 0
    while sample_count < count:
        track, stadium = _sample_environment(rng)
        end_count = min(sample_count + _FRAMES_PER_TRACK, count)
        while sample_count < end_count:
            for sample in _run_rollout(track, stadium, student, rng):
                samples[sample_count] = sample
                sample_count += 1
                if sample_count == count:
                    break
    return samples


def _sample_environment(rng: np.random.Generator) -> tuple[Track, Stadium]:
    seed = FIRST_SEED + int(rng.integers(1 << 40))
    use_builtin_track = rng.random() < 0.1
    track = (
        load_track(f"stadium-{rng.integers(1, 8)}") if use_builtin_track else generate_track(seed)
    )
    ground = None
    if rng.random() < 0.35:
        pattern = int(rng.integers(24))
        mottled = textures.make_mottled(pattern, 0.1 + pattern / 100, 0.6 + pattern % 4 / 4)
        texture = textures.make_stripes(pattern) if rng.random() < 0.3 else mottled
        tint = rng.uniform(60, 230) * rng.uniform(0.7, 1.3, 3)
        ground = Paint(tint, texture, rng.uniform(4, 25))
    appearance = StadiumAppearance(ground, rng.uniform(2.5, 4.0) if rng.random() < 0.25 else 3.0)
    width = int(rng.choice([160, 224, 224, 224, 320]))  # small frames are quicker to draw
    light = 1.0 if rng.random() < 0.7 else rng.uniform(0.1, 0.7)
    return track, Stadium(track, get_camera_for_width(width), seed, light, appearance)


def _sample_start(track: Track, rng: np.random.Generator) -> tuple[int, Pose]:
    line = get_centerline(track.path)
    index = int(rng.integers(len(line)))
    spread = 2.5 if rng.random() < 0.2 else 1.0
    x, y = line.get_offset_points_m(spread * rng.uniform(-2.4, 2.4))[index].tolist()
    yaw_rad = line.headings_rad[index] + spread * rng.uniform(-0.8, 0.8)
    return index, Pose((x, y, rng.uniform(1.3, 3.8)), float(yaw_rad))


def _run_rollout(
    track: Track, stadium: Stadium, student: Path | None, rng: np.random.Generator
) -> Iterator[tuple]:
    """Yield samples from a hover near the centerline until a crash, departure or timeout."""
    teacher = ScriptedPilot(track, TEACHER)
    teacher.index, start = _sample_start(track, rng)
    fps = float(rng.choice([20, 30]))
    rules = Rules(laps=9, odometry=False)
    try:
        simulator = Simulator(
            replace(track, start=start), rules, environment_factory=lambda *_: stadium, fps=fps
        )
    except InputError:  # the start touches a gate
        return
    policy = SticksPolicy(student) if student else None
    if policy:
        policy.start(simulator.hello())
    preprocessor = policy.preprocessor if policy else InputPreprocessor(simulator.hello())
    delay_s = rng.uniform(0, 0.033) * (rng.random() < 0.6)
    noise_scale = rng.uniform(0, 0.2 if policy else 0.35) * (rng.random() < 0.7)
    noise = np.zeros(4)
    while not simulator.done and simulator.time_s < _ROLLOUT_S:
        true_state = simulator.quad.get_true_state()
        teacher.update_pose(true_state)
        if abs(teacher.offset_m) > _MAX_OFFSET_M:
            return
        view = preprocessor.preprocess_frame(capture_frame(simulator))
        velocities, expert_actions = _get_expert_actions(
            teacher, complex(*true_state.velocity_mps[:2]), rng
        )
        yield view, velocities, expert_actions, get_lane_labels(teacher)
        noise = 0.88 * noise + 0.47 * rng.normal(size=4)
        action = np.add(
            policy.compute_sticks(view) if policy else expert_actions[0], noise_scale * noise
        )
        control = Control.sticks(*action.clip(-1, 1))
        preprocessor.sticks = control.values
        simulator.advance(delay_s)
        simulator.apply(Reply(0, control, "ok"))
        simulator.advance(1 / fps - delay_s)


def _get_expert_actions(
    teacher: ScriptedPilot, velocity_mps: complex, rng: np.random.Generator
) -> tuple[list[tuple[float, float]], list[tuple[float, float, float, float]]]:
    tangent = teacher.tangents[teacher.index]
    perturbations = rng.normal(size=(len(_VELOCITY_SPREADS), 2)) @ (2.5, 1.2j) * _VELOCITY_SPREADS
    world_velocities = (velocity_mps + tangent * perturbations).tolist()
    body_velocities = [velocity / teacher.heading for velocity in world_velocities]
    return [(v.real, v.imag) for v in body_velocities], [
        teacher.compute_sticks(velocity) for velocity in world_velocities
    ]


def get_lane_labels(teacher: ScriptedPilot) -> list[float]:
    """Return auxiliary labels, which speed up learning. See LANE_MIRROR_SIGNS."""
    direction = cmath.phase(teacher.tangents[teacher.index] / teacher.heading)
    lane = [teacher.offset_m, direction, 1.0]
    lane += [teacher.heights_m[teacher.index] - teacher.height_m]
    lane += [10 * teacher.line.curvatures[teacher.get_index_ahead(2)]]
    for distance_m in _WAYPOINTS_M:
        waypoint = (
            (teacher.points[teacher.get_index_ahead(distance_m)] - teacher.position)
            / teacher.heading
            * 3
            / (distance_m + 4)
        )
        lane += [waypoint.real, waypoint.imag]
    return lane + [
        teacher.speeds_mps[teacher.get_index_ahead(distance_m)] / 8 - 2.5
        for distance_m in _LIMITS_M
    ]


LANE_MIRROR_SIGNS = np.array(
    [-1, -1, 1, 1, -1, *[1, -1] * len(_WAYPOINTS_M), *[1] * len(_LIMITS_M)]
)
