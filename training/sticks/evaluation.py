"""Evaluates a network or a scripted pilot in the stadium, in lockstep and without a bridge."""

import functools
import json
import math
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from joblib import Parallel, delayed

from holeshot.policies.builtin import BUILTIN_POLICIES
from holeshot.policies.loader import load_policy
from holeshot.policies.policy import Policy
from holeshot.protocol import Camera, Control, InputError, Odometry, Pose, Reply
from holeshot.protocol.deadline import FAILSAFE
from holeshot.protocol.units import require_within
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.builtin.stadium.environment import Stadium, StadiumAppearance
from holeshot.simulators.builtin.stadium.layout import get_centerline
from holeshot.simulators.builtin.stadium.quad import get_camera_for_width
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import Track, load_track
from holeshot.training.progress import report_progress
from holeshot.training.sticks.capture import capture_frame
from holeshot.training.sticks.pilots import PILOTS, ScriptedPilot

TRAINING_TRACKS = tuple(f"stadium-{number}" for number in range(1, 8))
TEST_TRACKS = tuple(f"stadium-{number}" for number in range(8, 12))
_BUILTIN_STICK_POLICIES = ("sticks", "sticks-paper")
_MAY_SKIP = 3
_MAX_OFFSET_M = 15.0  # from the centerline; further ends the episode
_OFF_LINE_M = 2.0
_OFF_LINE_RAD = math.radians(30)
_RECOVERY_GATES = 2
EpisodeResult = dict[str, Any]


@dataclass(frozen=True, slots=True)
class EpisodeConfig:
    laps: int = 2
    delay_frames: int = 0
    ground: str | None = None
    light: float = 1.0
    off_line: bool = False  # a start 2 m and 30 degrees off, and a race of two gates
    width: int = 320  # of the frames

    def __post_init__(self) -> None:
        StadiumAppearance(self.ground)
        require_within("light", self.light, 0, 1)


_KEY_FIELDS = (
    "policy",
    "model",
    "track",
    "path_crc32",
    "seed",
    *(f.name for f in fields(EpisodeConfig)),
)


@dataclass(frozen=True, slots=True)
class EpisodeSpec:
    controller: str  # a scripted pilot, a built-in stick policy or an ONNX file
    track: str  # a name or a file
    seed: int = 0
    config: EpisodeConfig = EpisodeConfig()


class NullEnvironment:
    """A black image, for scripted pilots, which use no camera."""

    def __init__(self, _track: Track, camera: Camera | None, *_: object) -> None:
        self.camera = camera or get_camera_for_width(320)

    def draw(self, true_state: Odometry) -> np.ndarray:
        return np.zeros((self.camera.height, self.camera.width, 3), np.uint8)


def load_stadium_track(name: str) -> Track:
    track = load_track(name)
    if not track.path:
        raise InputError(f"{name} has no path; give a stadium track, such as stadium-8")
    return track


def load_stick_policy(controller: str) -> Policy:
    if controller in _BUILTIN_STICK_POLICIES:
        return load_policy(BUILTIN_POLICIES[controller])()
    if not controller.lower().endswith(".onnx"):
        raise InputError(
            f"{controller!r} is not a stick policy; give "
            f"{', '.join([*_BUILTIN_STICK_POLICIES, *PILOTS])} or an ONNX file"
        )
    policy = load_policy(str(controller))()
    if policy.needs:
        raise InputError(f"{controller} is not a stick network; fly it with `holeshot race`")
    return policy


def run_episodes(
    episodes: Sequence[EpisodeSpec], jobs: int = 1, results_path: Path | None = None
) -> Iterator[EpisodeResult]:
    """Yield each episode's result in order. Results already in `results_path` are reused."""
    stored_results = _read_results(results_path) if results_path else {}
    keys = [_get_result_key(_describe_episode(episode)) for episode in episodes]
    missing = [
        episode for episode, key in zip(episodes, keys, strict=True) if key not in stored_results
    ]
    new_results = Parallel(jobs, return_as="generator")(map(delayed(run_episode), missing))
    with report_progress("flying", len(episodes), len(episodes) - len(missing)) as advance:
        for key in keys:
            if key in stored_results:
                yield stored_results[key]
                continue
            result = next(new_results)
            if results_path:
                with results_path.open("a", encoding="utf-8") as file:
                    print(json.dumps(result), file=file)
            advance()
            yield result


def run_episode(episode: EpisodeSpec) -> EpisodeResult:
    """Passing a later gate forfeits a missed gate; a crash forfeits all remaining gates."""
    cv2.setNumThreads(1)
    config = episode.config
    track = load_stadium_track(episode.track)
    line = get_centerline(track.path)
    simulator, compute_control = _create_simulator(
        episode, _offset_start(track, episode.seed) if config.off_line else track
    )
    race = simulator.race
    timing = race.timing
    if config.off_line:
        timing.gates_total = _RECOVERY_GATES
    delayed_controls = deque([Control.sticks()] * config.delay_frames)
    frame_count = 0
    while not simulator.done:
        delayed_controls.append(compute_control())
        simulator.apply(Reply(frame_count, delayed_controls.popleft(), "ok"))
        simulator.advance(1 / simulator.fps)
        frame_count += 1
        position_m = simulator.quad.position_m[:2]
        if (
            frame_count % 15 == 0
            and math.dist(position_m, line.points_m[line.find_nearest_index(*position_m)])
            > _MAX_OFFSET_M
        ):
            race.reason = f"lost the lane after {timing.next_gate} gates"
    missed = timing.gates_total - timing.gates_passed
    return _describe_episode(episode) | {
        "finished": not missed,
        "gates_passed": timing.gates_passed,
        "gates_total": timing.gates_total,
        "time_s": timing.time_s and round(timing.time_s, 3),
        "lap_times_s": [round(lap_s, 3) for lap_s in timing.lap_times_s],
        "gate_times_s": [round(gate_s, 3) for gate_s in timing.gate_times_s],
        "top_speed_mps": round(race.top_speed_mps, 2),
        "frames": frame_count,
        **({"reason": race.reason or f"missed {missed} of the gates"} if missed else {}),
    }


def _create_simulator(
    episode: EpisodeSpec, track: Track
) -> tuple[Simulator, Callable[[], Control]]:
    config = episode.config
    rules = Rules(config.laps, episode.seed, light=config.light, odometry=False, may_skip=_MAY_SKIP)
    environment_factory = functools.partial(Stadium, appearance=StadiumAppearance(config.ground))
    if episode.controller in PILOTS:
        simulator = Simulator(track, rules, environment_factory=NullEnvironment)
        pilot = ScriptedPilot(track, PILOTS[episode.controller], episode.seed)
        return simulator, lambda: pilot.fly(simulator.quad.get_true_state(), 1 / simulator.fps)
    simulator = Simulator(
        track,
        rules,
        camera=get_camera_for_width(config.width),
        environment_factory=environment_factory,
    )
    policy = load_stick_policy(episode.controller)
    policy.start(replace(simulator.hello(), course=None))

    def compute_control() -> Control:
        output = policy.act(capture_frame(simulator))
        return output if isinstance(output, Control) else FAILSAFE

    return simulator, compute_control


def _offset_start(track: Track, seed: int) -> Track:
    """Four consecutive seeds give each combination of side and yaw offset."""
    x, y, z = track.start.position_m
    yaw_rad = track.start.yaw_rad
    left_m = _OFF_LINE_M * (-1) ** seed
    yaw_offset_rad = _OFF_LINE_RAD * (-1) ** (seed // 2)
    position_m = x - left_m * math.sin(yaw_rad), y + left_m * math.cos(yaw_rad), z
    return replace(track, start=Pose(position_m, yaw_rad + yaw_offset_rad))


def _describe_episode(episode: EpisodeSpec) -> EpisodeResult:
    model = None if episode.controller in PILOTS else load_stick_policy(episode.controller).model
    names = {
        "policy": episode.controller,
        "model": model,
        "track": episode.track,
        "seed": episode.seed,
    }
    path = zlib.crc32(repr(load_stadium_track(episode.track).path).encode())  # a file may be edited
    return names | asdict(episode.config) | {"path_crc32": path}


def _get_result_key(result: EpisodeResult) -> str:
    return repr([result[name] for name in _KEY_FIELDS])


def _read_results(path: Path) -> dict[str, EpisodeResult]:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        return {}
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        return {
            _get_result_key(result): result for result in map(json.loads, filter(str.strip, lines))
        }
    except ValueError, LookupError, TypeError, RecursionError:
        raise InputError(
            f"{path} holds something other than results; choose another file"
        ) from None


def get_gate_pass_rate(results: Sequence[EpisodeResult]) -> float:
    return sum(r["gates_passed"] for r in results) / sum(r["gates_total"] for r in results)


def get_mean_lap_s(results: Sequence[EpisodeResult]) -> float | None:
    """Return the mean lap time of the runs that missed no gate."""
    laps = [lap for result in results if result["finished"] for lap in result["lap_times_s"]]
    return sum(laps) / len(laps) if laps else None
