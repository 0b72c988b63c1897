"""Real exports from torch and Stable-Baselines3, through a bridge, against the framework."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 40, 48, 3), np.uint8)
RPM = np.random.default_rng(1).normal(size=(4, 4)).astype(np.float32)
RECURRENT_MANIFEST = """model = "{model}"
[inputs.pixels]
mean = [0.4, 0.5, 0.6]
std = 0.25
[inputs.rpm]
source = "extras.rpm"
"""


class RecurrentActor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(3, 2, 8, 8)
        self.cell = torch.nn.GRUCell(64, 8)
        self.head = torch.nn.Linear(8, 4)

    def forward(self, pixels, rpm, hidden):
        features = torch.cat([self.convolution(pixels).flatten(1), rpm], 1)
        hidden = self.cell(features, hidden)
        return {"next_hidden": hidden, "actions": self.head(hidden).tanh()}


class PixelEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (40, 48, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (4,), np.float32)


class DeterministicPpo(torch.nn.Module):
    """The graph divides by 255, does not clip, and returns the value first."""

    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        features = self.policy.extract_features(observation)
        actor_latent, critic_latent = self.policy.mlp_extractor(features)
        return self.policy.value_net(critic_latent), self.policy.action_net(actor_latent)


def export_both(module, example, path, input_names, output_names):
    torch.export.save(torch.export.export(module, example), path.with_suffix(".pt2"))
    names = {"input_names": input_names, "output_names": output_names}
    torch.onnx.export(module, example, path.with_suffix(".onnx"), **names)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    torch.manual_seed(0)
    actor = RecurrentActor().eval()
    example = (torch.zeros(1, 3, 40, 48), torch.zeros(1, 4), torch.zeros(1, 8))
    names = ["pixels", "rpm", "hidden"], ["next_hidden", "actions"]
    export_both(actor, example, directory / "actor", *names)
    hidden = example[2]
    recurrent_sticks = []
    for image, rpm in zip(IMAGES, RPM, strict=True):
        pixels = torch.tensor((image / 255 - [0.4, 0.5, 0.6]) / 0.25).float().permute(2, 0, 1)
        hidden, actions = actor(pixels[None], torch.tensor(rpm)[None], hidden).values()
        recurrent_sticks.append(actions[0].tolist())

    ppo = PPO("CnnPolicy", PixelEnv(), n_steps=2, batch_size=2, seed=0, device="cpu")
    ppo.policy.action_net.weight.data *= 300  # so that some actions need clipping
    module = DeterministicPpo(ppo.policy).eval()
    export_both(module, example[:1], directory / "ppo", ["observation"], ["value", "actions"])
    ppo_sticks = [ppo.predict(image, deterministic=True)[0] for image in IMAGES]

    options = []
    for suffix in "onnx", "pt2":
        manifest_path = directory / f"actor_{suffix}.toml"
        manifest_path.write_text(RECURRENT_MANIFEST.format(model=f"actor.{suffix}"))
        options.append(f"--policy=actor-{suffix}={manifest_path}")
        options.append(f"--policy=ppo-{suffix}={directory}/ppo.{suffix}")
    with launch_bridge(*options) as bridge:
        yield bridge.url, {"actor": recurrent_sticks, "ppo": ppo_sticks}


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
@pytest.mark.parametrize("model", ["actor", "ppo"])
def test_bridge_matches_framework(exports, model, suffix):
    url, expected = exports
    with Client(url, f"{model}-{suffix}", lockstep=True) as client:
        replies = [
            client.step(image, extras={"rpm": rpm}) for image, rpm in zip(IMAGES, RPM, strict=True)
        ]
    assert {reply.status for reply in replies} == {"ok"}
    actual = [reply.control.values for reply in replies]
    np.testing.assert_allclose(actual, expected[model], atol=1e-4)
