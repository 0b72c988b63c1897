"""Train PPO on `Race-v0`, and export it as an ONNX model with a manifest. Needs the `rl` extra.

python examples/train_ppo.py runs/ppo
holeshot race --policy ppo=runs/ppo/policy.toml --prior-error 0 --runs 20 --lockstep
"""

import argparse
import warnings
from collections import deque
from pathlib import Path

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

REWARD_SCALE = 0.2  # keeps returns near 1, which the value network learns fastest
MIN_STEP_REWARD = 0.01  # progress of 0.6 m/s
MAX_STALLED_STEPS = 75
STALL_REWARD = -5.0
LEARNING_RATE = 1e-3
REPORT_PERIOD_STEPS = 125_000
MANIFEST = """model = "actor.onnx"

[inputs.state]
source = "state"

[output]
name = "actions"
kind = "sticks"
"""


class RaceVecEnv(VecEnv):
    """Presents `Race-v0` to Stable-Baselines3, which restarts an episode within its last step.

    It also ends an episode that has stopped making progress, as a crash. The race rules would
    let a drone that has missed a gate wander for 20 s, and that would be most of the samples.
    """

    def __init__(self, envs, seed):
        self.envs = envs
        self.recent_results = deque(maxlen=200)
        self._shortfalls = np.zeros(envs.num_envs)  # of reward, against MIN_STEP_REWARD a step
        self._stalled_step_counts = np.zeros(envs.num_envs, int)
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        envs.reset(seed=seed)

    def reset(self):
        return self.envs.reset()[0]

    def step_async(self, actions):
        self._actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated, info = self.envs.step(self._actions)
        self._shortfalls = np.maximum(self._shortfalls + MIN_STEP_REWARD - rewards, 0)
        self._stalled_step_counts = (self._stalled_step_counts + 1) * (self._shortfalls > 0)
        stalled = ~terminated & (truncated | (self._stalled_step_counts > MAX_STALLED_STEPS))
        rewards[stalled] += STALL_REWARD
        ended = terminated | stalled
        if ended.any():
            is_finished = info["outcome"][ended] == "finished"
            self.recent_results.extend(zip(is_finished, info["gates_passed"][ended], strict=True))
            self._shortfalls[ended] = self._stalled_step_counts[ended] = 0
            observations, _ = self.envs.reset(options={"reset_mask": ended})
        return observations, rewards * REWARD_SCALE, ended, [{}] * self.num_envs

    def close(self):
        self.envs.close()

    def get_attr(self, attr_name, indices=None):
        return [getattr(self.envs, attr_name)] * self.num_envs

    def set_attr(self, attr_name, value, indices=None):
        raise NotImplementedError

    def env_method(self, method_name, *args, indices=None, **kwargs):
        raise NotImplementedError

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs


def export_actor(model, output_directory):
    """Write the network of the mean action, clipped as the environment clips it."""
    policy = model.policy
    actor = torch.nn.Sequential(
        policy.mlp_extractor.policy_net, policy.action_net, torch.nn.Hardtanh()
    ).eval()
    example = torch.zeros(1, *model.observation_space.shape)
    names = {"input_names": ["state"], "output_names": ["actions"]}
    with warnings.catch_warnings(action="ignore"):  # the newer exporter needs another package
        torch.onnx.export(actor, (example,), output_directory / "actor.onnx", dynamo=False, **names)
    (output_directory / "policy.toml").write_text(MANIFEST)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="a new directory")
    parser.add_argument("--track", default="circle")
    parser.add_argument("--conditions", default="ideal")
    parser.add_argument("--steps", type=int, default=1_500_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True)

    torch.set_num_threads(1)  # the networks are too small for more to help
    envs = gymnasium.make_vec(
        "holeshot.simulators.envs:Race-v0",
        num_envs=128,
        track=arguments.track,
        conditions=arguments.conditions,
    )
    env = RaceVecEnv(envs, arguments.seed)
    model = PPO(
        "MlpPolicy",
        env,
        learning_rate=LEARNING_RATE,
        n_steps=64,
        batch_size=1024,
        n_epochs=5,
        policy_kwargs={"log_std_init": -0.7},
        seed=arguments.seed,
        device="cpu",
    )
    while model.num_timesteps < arguments.steps:
        remaining = 1 - model.num_timesteps / arguments.steps
        model.lr_schedule = lambda _, remaining=remaining: LEARNING_RATE * remaining
        model.learn(min(arguments.steps, REPORT_PERIOD_STEPS), reset_num_timesteps=False)
        finish_rate, gate_count = np.mean(env.recent_results or [(0, 0)], axis=0)
        print(f"{model.num_timesteps:,} steps: {gate_count:.1f} gates, {finish_rate:.0%} finished")
        export_actor(model, arguments.output_directory)
    env.close()


if __name__ == "__main__":
    main()
