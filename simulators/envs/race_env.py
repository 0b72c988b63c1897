"""`Race-v0` and its vector form. docs/gymnasium.md describes them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from holeshot.protocol import InputError
from holeshot.simulators.builtin.quad import ATTITUDE, POSITION, RATES, VELOCITY
from holeshot.simulators.envs import kernel
from holeshot.simulators.envs.race_batch import RaceBatch, RaceConfig

_METADATA = {"render_modes": ["rgb_array"], "render_fps": kernel.FPS}
_OUTCOME_NAMES = np.array(kernel.OUTCOMES, object)
_SEED_LIMIT = 1 << 62
_STATE_LIMIT = float(np.finfo(np.float32).max)

Info = dict[str, Any]


class RaceEnv(gymnasium.Env):
    """One quad racing one track.

    Args:
        render_mode: `rgb_array` makes `render` return the camera's image.
        **config: The fields of RaceConfig.

    Raises:
        InputError: If an argument is invalid, or the vehicle cannot fly the track.
    """

    metadata = _METADATA

    def __init__(self, render_mode: str | None = None, **config: Any) -> None:
        self.render_mode = render_mode
        self._batch = RaceBatch(RaceConfig(**config), 1)
        self.vehicle = self._batch.vehicle
        self.observation_space = _create_observation_space(self._batch)
        self.action_space = _create_action_space()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        self._batch.reset(self.np_random.integers(_SEED_LIMIT, size=1), np.ones(1, bool))
        return self._batch.observations[0].copy(), self._get_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        batch = self._batch
        batch.step(np.asarray(action)[None])
        outcome = int(batch.episodes["outcome"][0])
        is_truncated = outcome == kernel.TIMED_OUT
        is_terminated = outcome != kernel.RUNNING and not is_truncated
        observation = batch.observations[0].copy()
        return observation, float(batch.rewards[0]), is_terminated, is_truncated, self._get_info()

    def render(self) -> Any:
        return _render(self._batch)[0] if self.render_mode == "rgb_array" else None

    def _get_info(self) -> Info:
        return {key: values[0] for key, values in _collect_info(self._batch).items()}


class RaceVectorEnv(VectorEnv):
    """`num_envs` races. One that ends restarts at the next step, or at a `reset_mask`.

    Args:
        num_envs: The number of races.
        render_mode: `rgb_array` makes `render` return each camera's image.
        **config: The fields of RaceConfig.

    Raises:
        InputError: If an argument is invalid, or the vehicle cannot fly the track.
    """

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **config: Any) -> None:
        if num_envs < 1:
            raise InputError(f"num_envs must be at least 1, not {num_envs}")
        self.num_envs = num_envs
        self.render_mode = render_mode
        self._batch = RaceBatch(RaceConfig(**config), num_envs)
        self._has_started = False
        self.vehicle = self._batch.vehicle
        self.single_observation_space = _create_observation_space(self._batch)
        self.single_action_space = _create_action_space()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        mask = np.ones(self.num_envs, bool)
        if self._has_started:
            mask &= (options or {}).get("reset_mask", True)
        self._batch.reset(self.np_random.integers(_SEED_LIMIT, size=self.num_envs), mask)
        self._has_started = True
        return self._batch.observations.copy(), self._get_info()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        if not self._has_started:
            raise gymnasium.error.ResetNeeded("call reset before step")
        batch = self._batch
        batch.step(actions)
        outcomes = batch.episodes["outcome"].copy()
        truncated = outcomes == kernel.TIMED_OUT
        terminated = (outcomes != kernel.RUNNING) & ~truncated
        rewards = batch.rewards.copy()
        return batch.observations.copy(), rewards, terminated, truncated, self._get_info()

    def render(self) -> Any:
        return _render(self._batch) if self.render_mode == "rgb_array" else None

    def close_extras(self, **_: Any) -> None:
        self._batch.close()

    def _get_info(self) -> Info:
        info = _collect_info(self._batch)
        return info | dict.fromkeys((f"_{key}" for key in info), np.ones(self.num_envs, bool))


def _create_observation_space(batch: RaceBatch) -> spaces.Box:
    shape = batch.observations.shape[1:]
    if batch.config.observation == "pixels":
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-_STATE_LIMIT, _STATE_LIMIT, shape, np.float32)


def _create_action_space() -> spaces.Box:
    return spaces.Box(-1.0, 1.0, (4,), np.float32)


def _collect_info(batch: RaceBatch) -> dict[str, np.ndarray]:
    episodes = batch.episodes
    states = episodes["quad"]["state"].copy()
    return {
        "position_m": states[:, POSITION],
        "velocity_mps": states[:, VELOCITY],
        "world_from_body": states[:, ATTITUDE],
        "rates_radps": states[:, RATES],
        "time_s": episodes["quad"]["time_s"].copy(),
        "gates_passed": np.minimum(
            episodes["next_gate"], episodes["laps"] * episodes["gate_count"]
        ),
        "outcome": _OUTCOME_NAMES[episodes["outcome"]],
    }


def _render(batch: RaceBatch) -> tuple[np.ndarray, ...]:
    if batch.config.observation == "pixels":
        return tuple(batch.observations.copy())
    return tuple(
        batch.render_state(int(episode["variant"]), episode["camera_state"])
        for episode in batch.episodes
    )
