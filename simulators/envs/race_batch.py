"""Many races in one array, stepped by the compiled kernel on every core."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from holeshot.protocol import Camera, Gate, InputError
from holeshot.protocol.observations import STATE_SIZE, list_targets
from holeshot.simulators.airframe import Airframe
from holeshot.simulators.builtin.airframes import find_airframe
from holeshot.simulators.builtin.environments import find_environment, get_default_camera
from holeshot.simulators.builtin.quad import Quad
from holeshot.simulators.builtin.scene_environment import SceneEnvironment
from holeshot.simulators.envs import kernel
from holeshot.simulators.race import RaceState, Rules
from holeshot.simulators.sensors import CameraTiming, DriftingOdometry, unpack_state
from holeshot.simulators.tracks import Track, load_track_for_seed
from holeshot.simulators.vehicle_file import load_airframe

_FIRST_VARIANT_SEED = 1_000_000  # far from the seeds that `race` is run with
_VARIANT_COUNTS = {"state": 128, "pixels": 16}
_MIN_EPISODES_PER_THREAD = {"state": 128, "pixels": 1}
_IMAGE_WIDTH = 96
_NOISE_LENGTH = 1 << 14  # small enough to stay in the cache


@dataclass(frozen=True, kw_only=True)
class RaceConfig:
    """The keyword arguments of `Race-v0`. docs/gymnasium.md describes them."""

    track: str | Path | Track = "circle"
    observation: Literal["state", "pixels"] = "state"
    action: Literal["sticks", "rates"] = "sticks"
    vehicle: str | Path | Airframe | None = None
    camera: Camera | None = None
    conditions: str = "ideal"
    laps: int | None = None
    light: float = 1.0
    prior_error_m: float = 0.0
    variant_seeds: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.observation not in ("state", "pixels"):
            raise InputError(f"observation must be 'state' or 'pixels', not {self.observation!r}")
        if self.action not in ("sticks", "rates"):
            raise InputError(f"action must be 'sticks' or 'rates', not {self.action!r}")
        if self.variant_seeds is not None and not len(self.variant_seeds):
            raise InputError("variant_seeds is empty; give at least one seed")


class RaceBatch:
    """`count` independent episodes. Each is one of the races that `config.variant_seeds` selects.

    Raises:
        InputError: If `config` is invalid, or its vehicle cannot fly its track.
    """

    def __init__(self, config: RaceConfig, count: int) -> None:
        self.config = config
        default_count = _VARIANT_COUNTS[config.observation]
        seeds = config.variant_seeds
        if seeds is None:
            seeds = range(_FIRST_VARIANT_SEED, _FIRST_VARIANT_SEED + default_count)
        tracks = [_load_track(config.track, int(seed)) for seed in seeds]
        airframe = _load_airframe(config.vehicle, tracks[0])
        self.vehicle = airframe.vehicle
        self._races = [
            RaceState(track, _create_rules(config, int(seed)), self.vehicle)
            for track, seed in zip(tracks, seeds, strict=True)
        ]
        self._variants = _build_variants(self._races, airframe)
        limits = (getattr(self.vehicle, name) for name in kernel.VehicleLimits._fields)
        self._limits = kernel.VehicleLimits._make(map(_to_floats, limits))
        camera = get_default_camera(tracks[0])
        height = _IMAGE_WIDTH * camera.height // camera.width
        self.camera = config.camera or camera.scale_to_size(_IMAGE_WIDTH, height)
        self._environments: dict[int, SceneEnvironment] = {}

        self.episodes = np.zeros(count, kernel.EPISODE_DTYPE)
        self.rewards = np.zeros(count)
        self._states = np.zeros((count, STATE_SIZE), np.float32)
        self.observations: np.ndarray = self._states
        if config.observation == "pixels":
            image_shape = self.camera.height, self.camera.width, 3
            self.observations = np.zeros((count, *image_shape), np.uint8)
            self._noise_rngs = [np.random.default_rng(0)] * count
            for variant in range(len(self._races)):
                self.render_state(variant, self._variants.initial_episodes["quad"]["state"][0])
        max_thread_count = max(count // _MIN_EPISODES_PER_THREAD[config.observation], 1)
        thread_count = min(os.process_cpu_count() or 1, max_thread_count)
        bounds = np.linspace(0, count, thread_count + 1).astype(int).tolist()
        self._chunks = list(itertools.starmap(slice, itertools.pairwise(bounds)))
        self._executor = ThreadPoolExecutor(thread_count - 1) if thread_count > 1 else None

    def reset(self, seeds: np.ndarray, mask: np.ndarray) -> None:
        """Start a new episode from `seeds` (int64) wherever `mask` is true."""

        def reset_chunk(chunk: slice) -> None:
            self._render(np.flatnonzero(mask[chunk]) + chunk.start)

        kernel.reset_episodes(self.episodes, self._variants, seeds, mask, self._states)
        if self.config.observation == "pixels":
            self._map_chunks(reset_chunk)

    def step(self, actions: np.ndarray) -> None:
        """Advance by one frame. An episode that has ended restarts, and ignores its action."""
        actions = np.ascontiguousarray(actions, float)
        if actions.shape != (len(self.episodes), 4):
            raise InputError(f"actions must have 4 values for each race, not shape {actions.shape}")
        if not math.isfinite(actions.sum()):
            raise InputError("actions must be finite")

        def step_chunk(chunk: slice) -> None:
            episodes = self.episodes[chunk]
            kernel.step_episodes(
                episodes,
                self._variants,
                self._limits,
                self.config.action == "sticks",
                actions[chunk],
                self._states[chunk],
                self.rewards[chunk],
            )
            if self.config.observation == "pixels":
                self._render(np.flatnonzero(episodes["has_new_frame"]) + chunk.start)

        self._map_chunks(step_chunk)

    def render_state(
        self, variant: int, state: np.ndarray, noise_rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Return the camera's image in `variant` from the state array `state`."""
        if variant not in self._environments:
            race = self._races[variant]
            camera = race.perturbation.apply_to_camera(self.camera)
            create_environment = find_environment(race.track.environment)
            environment = create_environment(race.track, camera, race.rules.seed, race.rules.light)
            assert isinstance(environment, SceneEnvironment)
            self._environments[variant] = environment
        return self._environments[variant].draw(unpack_state(state), noise_rng)

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown()

    def _render(self, indices: np.ndarray) -> None:
        for index in indices.tolist():
            episode = self.episodes[index]
            if episode["step_count"] == 0:
                self._noise_rngs[index] = np.random.default_rng(episode["noise_seed"])
            self.observations[index] = self.render_state(
                int(episode["variant"]), episode["camera_state"], self._noise_rngs[index]
            )

    def _map_chunks(self, function: Callable[[slice], None]) -> None:
        results = self._executor.map(function, self._chunks[1:]) if self._executor else ()
        function(self._chunks[0])
        list(results)


def _load_track(track: str | Path | Track, seed: int) -> Track:
    return track if isinstance(track, Track) else load_track_for_seed(track, seed)


def _load_airframe(vehicle: str | Path | Airframe | None, track: Track) -> Airframe:
    if isinstance(vehicle, Airframe):
        return vehicle
    default = find_airframe(track.quad)
    return default if vehicle is None else load_airframe(vehicle, default)


def _create_rules(config: RaceConfig, seed: int) -> Rules:
    return Rules(
        config.laps,
        seed,
        light=config.light,
        prior_error_m=config.prior_error_m,
        conditions=config.conditions,
    )


def _to_floats(value: float | tuple[float, ...]) -> float | tuple[float, ...]:
    """Integers would make numba compile the kernel again."""
    return tuple(map(float, value)) if isinstance(value, tuple) else float(value)


def _build_variants(races: Sequence[RaceState], airframe: Airframe) -> kernel.Variants:
    episodes = np.zeros(len(races), kernel.EPISODE_DTYPE)
    pole_count = max(len(race.track.poles) for race in races)
    poles = np.zeros((len(races), pole_count), kernel.POLE_DTYPE)
    for variant, race in enumerate(races):
        track = race.track
        quad = Quad(airframe, track.start, race.perturbation)
        state = quad.get_true_state()
        odometry = DriftingOdometry(state, race.rules.light, race.rules.seed, race.perturbation)
        episode = episodes[variant]
        episode["variant"] = variant
        episode["gate_count"] = len(track.gates)
        episode["pole_count"] = len(track.poles)
        episode["laps"] = race.course.laps
        episode["has_end"] = track.end_m is not None
        episode["speed_mps"] = race.course.speed_mps or 0
        episode["floor_m"] = track.start.position_m[2]
        episode["arena_centre_m"] = race.arena_centre_m
        episode["arena_radius_m"] = race.arena_radius_m
        episode["is_airborne"] = race.is_airborne
        episode["height_loop"] = math.nan, 0.0
        episode["quad"] = quad.record[0]
        episode["odometry"] = odometry.record[0]
        episode["camera"] = CameraTiming(state, race.perturbation).record[0]
        for index, pole in enumerate(track.poles):
            poles[variant, index] = pole.top_m, pole.radius_m
    return kernel.Variants(
        episodes,
        _build_gate_table([list_targets(race.track.gates, race.track.end_m) for race in races]),
        _build_gate_table([list_targets(race.course.gates, race.track.end_m) for race in races]),
        poles,
        np.random.default_rng(0).standard_normal(_NOISE_LENGTH),
    )


def _build_gate_table(rows: Sequence[Sequence[Gate]]) -> np.ndarray:
    table = np.zeros((len(rows), max(map(len, rows))), kernel.GATE_DTYPE)
    for table_row, gates in zip(table, rows, strict=True):
        table_row[: len(gates)] = [tuple(gate.geometry) for gate in gates]
    return table
