"""`Race-v0`, and its agreement with the simulator that `race` flies."""

import runpy
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.utils.env_checker import check_env

from holeshot.policies.loader import load_policy
from holeshot.protocol import Camera, Control, Gate, InputError, Pose, Reply
from holeshot.protocol.course import Pole
from holeshot.protocol.observations import build_state_observation
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import Track

ENV_ID = "holeshot.simulators.envs:Race-v0"
GATES = (Gate((3.1, 0, 2), 0.2, 1.5, shape="round"), Gate((6, 0.2, 2), 0.0, shape="waypoint"))
TRACK = Track("line", GATES, Pose((0, 0, 2)), (9, 0, 2), (Pole((0, -3, 4), 0.2),), laps=1)
CAMERA = Camera.from_fov(32, 24, 90)
FORWARD = np.array([0, 0, 0.5, 0], np.float32)


@pytest.mark.parametrize("observation", ["state", "pixels"])
def test_env_passes_gymnasium_checker(observation):
    config = {"observation": observation, "conditions": "realistic", "variant_seeds": [0, 1]}
    check_env(gymnasium.make(ENV_ID, camera=CAMERA, **config).unwrapped)


@pytest.mark.parametrize(
    ("kind", "action", "outcome", "reason"),
    [
        ("sticks", (0, 0, 0.5, 0), "finished", None),
        ("sticks", (0, 0.5, 0, 0), "hit an obstacle", "hit pole 1"),
        ("sticks", (0, 0, -1, 0), "left the arena", "left the arena"),
        ("sticks", (0, 0, 0, 0.5), "timed out", "ran out of time"),
        ("rates", (-0.5, 0.01, 0.02, 0.1), "hit the ground", "hit the ground"),
    ],
)
def test_episode_matches_simulator(kind, action, outcome, reason):
    env = gymnasium.make(ENV_ID, track=TRACK, action=kind, variant_seeds=[0])
    simulator = Simulator(TRACK, Rules(prior_error_m=0), camera=CAMERA)
    values = np.add(action, (1, 0, 0, 0)) * (0.5, 15, 15, 5) if kind == "rates" else action
    simulator.apply(Reply(0, getattr(Control, kind)(*values), "ok"))
    observation, info = env.reset(seed=0)
    total_reward = 0.0
    while not simulator.done:
        assert info["outcome"] == ""
        if simulator.time_s < 3:  # after that, the two odometries have drifted apart
            expected = build_state_observation(simulator.hello(), simulator.capture())
            assert observation == pytest.approx(expected, abs=0.15)
        simulator.advance(1 / 60)
        observation, reward, terminated, truncated, info = env.step(action)
        total_reward += reward
        assert info["position_m"] == pytest.approx(simulator.quad.position_m, abs=1e-6)
    assert (info["outcome"], info["gates_passed"]) == (outcome, simulator.race.timing.gates_passed)
    assert (terminated, truncated) == (outcome != "timed out", outcome == "timed out")
    if reason:
        assert simulator.race.reason.startswith(reason)
    else:
        assert total_reward == pytest.approx(8.5 + 3 * 2 + 10, abs=0.2)


def test_pixels_match_simulator():
    env = gymnasium.make(
        ENV_ID, observation="pixels", camera=CAMERA, track=TRACK, variant_seeds=[5]
    )
    image, _ = env.reset(seed=0)
    expected = Simulator(TRACK, Rules(seed=5), camera=CAMERA).capture().image
    assert np.abs(image.astype(int) - expected).mean() < 8  # sensor noise


@pytest.mark.parametrize(("observation", "count"), [("state", 300), ("pixels", 4)])
def test_seed_repeats_vector_episodes_exactly(observation, count):
    config = {"conditions": "realistic", "camera": CAMERA, "variant_seeds": [0, 1]}
    envs = gymnasium.make_vec(ENV_ID, count, observation=observation, action="rates", **config)
    actions = np.random.default_rng(0).uniform(-1, 1, (count, 4))
    actions[:, 0] = -1

    def run_episodes(seed):
        envs.reset(seed=seed)
        steps = [envs.step(actions) for _ in range(70)]
        assert np.sum([step[2] for step in steps], axis=0).all(), "every race must restart"
        return np.array([step[0] for step in steps])

    first = run_episodes(1)
    assert not np.array_equal(first, run_episodes(2))
    assert np.array_equal(first, run_episodes(1))


def test_vector_env_restarts_at_next_step_or_at_reset_mask():
    envs = gymnasium.make_vec(ENV_ID, 2, track=TRACK, variant_seeds=[0])
    envs.reset(seed=0)
    while not (step := envs.step([FORWARD] * 2))[2].all():
        pass
    assert step[4]["outcome"].tolist() == ["finished"] * 2
    _, info = envs.reset(options={"reset_mask": np.array([True, False])})
    assert info["gates_passed"].tolist() == [0, 2]
    _, rewards, terminated, _, info = envs.step([FORWARD] * 2)
    assert info["time_s"] == pytest.approx([1 / 60, 0])
    assert (rewards[1], terminated.any()) == (0, False)


def test_invalid_input_is_refused():
    with pytest.raises(InputError, match="observation must be 'state' or 'pixels'"):
        gymnasium.make(ENV_ID, observation="rgb")
    env = gymnasium.make(ENV_ID, variant_seeds=[0]).unwrapped
    env.reset(seed=0)
    for action, message in ([0, np.nan, 0, 0], "finite"), ([0, 0], "4 values"):
        with pytest.raises(InputError, match=message):
            env.step(action)


def test_ppo_example_exports_policy_that_sees_state_observation(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train_ppo.py", str(tmp_path / "ppo"), "--steps=1"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/train_ppo.py"), run_name="__main__")
    simulator = Simulator(TRACK, Rules(), camera=CAMERA)
    policy = load_policy(str(tmp_path / "ppo/policy.toml"))()
    policy.start(simulator.hello())
    frame = simulator.capture()
    session = onnxruntime.InferenceSession(tmp_path / "ppo/actor.onnx")
    [expected] = session.run(
        None, {"state": build_state_observation(simulator.hello(), frame)[None]}
    )
    assert policy.act(frame).values == pytest.approx(expected[0], abs=1e-6)
