"""The network of the `sticks` policy, and its loss. Attribute names are stored in checkpoints."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from holeshot.policies.sticks.preprocessing import HEIGHT, WIDTH
from holeshot.simulators.builtin.stadium.quad import QUAD
from holeshot.training.sticks.rollouts import LANE_COLUMN_COUNT, LANE_VISIBLE_COLUMN

_CHANNELS = (16, 32, 48, 64)
_FEATURES = 128
_HIDDEN = 128
_VELOCITY_SCALE = (1 / 12, 1 / 5)
_ACTION_SCALE = (0.3, 1.0, 1.0, 1.0)


def _create_convolution(
    input_width: int, output_width: int, kernel: int, stride: int
) -> list[nn.Module]:
    layer = nn.Conv2d(input_width, output_width, kernel, stride, (kernel - 1) // 2, bias=False)
    return [layer, nn.BatchNorm2d(output_width), nn.ReLU(inplace=True)]


class _GatedBlock(nn.Module):
    """A multiplicative residual block: lateral acceleration is speed squared times curvature."""

    def __init__(self) -> None:
        super().__init__()
        self.widen = nn.Linear(_HIDDEN, 2 * _HIDDEN)
        self.narrow = nn.Linear(_HIDDEN, _HIDDEN)

    def forward(self, hidden: Tensor) -> Tensor:
        gate, value = self.widen(hidden).split(_HIDDEN, -1)
        return hidden + self.narrow(gate.relu() * value)


class Student(nn.Module):
    """Five convolutions encode the view; dense layers add the velocity and output the sticks."""

    def __init__(self) -> None:
        super().__init__()
        a, b, c, d = _CHANNELS
        self.convolutions = nn.Sequential(
            *_create_convolution(3, a, 4, 2),
            *_create_convolution(a, b, 3, 2),
            *_create_convolution(b, c, 3, 2),
            *_create_convolution(c, c, 3, 1),
            *_create_convolution(c, d, 3, 2),
        )
        cells = -(-HEIGHT // 16) * (WIDTH // 16)
        self.dense = nn.Sequential(
            nn.Flatten(), nn.Linear(cells * d, _FEATURES), nn.ReLU(), nn.Linear(_FEATURES, _HIDDEN)
        )
        self.sight = _GatedBlock()
        self.lane_head = nn.Linear(_HIDDEN, LANE_COLUMN_COUNT)
        self.motion_head = nn.Linear(2, _HIDDEN)
        self.steering = nn.Sequential(_GatedBlock(), _GatedBlock())
        self.pull_head = nn.Linear(_HIDDEN, 4)

    def compute_outputs(self, views: Tensor, velocities: Tensor) -> tuple[Tensor, Tensor]:
        """Map views (n, height, width, 3) and velocities (n, k, 2) to actions and lanes."""
        pixels = views.permute(0, 3, 1, 2).float().sub(120).mul(1 / 64)
        features = self.sight(self.dense(self.convolutions(pixels)))
        motion = self.motion_head(velocities * velocities.new_tensor(_VELOCITY_SCALE))
        actions = self.pull_head(self.steering(features[:, None] + motion))
        return actions.float(), self.lane_head(features).float()

    def forward(self, view: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
        actions, lane = self.compute_outputs(view, velocity[:, None])
        action = actions[:, 0] * actions.new_tensor(_ACTION_SCALE)
        tilts = action[:, 1:3].atan() / QUAD.stick_tilt_rad
        sticks = torch.cat([action[:, :1], tilts, action[:, 3:]], 1).clamp(-1, 1)
        return sticks, lane[:, : LANE_VISIBLE_COLUMN + 1]

    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        """Roll and pitch are learnt as the acceleration that they give, in g."""
        views, velocities, sticks, lanes = (part.to(self.pull_head.weight.device) for part in batch)
        actions, predicted_lanes = self.compute_outputs(views, velocities)
        tilts = (sticks[..., 1:3] * QUAD.stick_tilt_rad).tan()
        expected = torch.cat([sticks[..., :1], tilts, sticks[..., 3:]], -1)
        errors = actions - expected / actions.new_tensor(_ACTION_SCALE)
        errors = errors * ~(
            (sticks.abs() > 0.999) & (errors * sticks > 0)
        )  # no error beyond a saturated stick
        seen = lanes[:, LANE_VISIBLE_COLUMN]
        lane_errors = _compute_huber_loss(predicted_lanes - lanes) * seen[:, None]
        return {
            "sticks": (
                _compute_huber_loss(errors) * actions.new_tensor((0.5, 1.5, 1.0, 1.0))
            ).mean(),
            "offset": 0.3 * lane_errors[:, 0].mean(),
            "direction": lane_errors[:, 1].mean(),
            "lane": lane_errors[:, LANE_VISIBLE_COLUMN + 1 :].mean(),
            "seen": 0.1
            * functional.binary_cross_entropy_with_logits(
                predicted_lanes[:, LANE_VISIBLE_COLUMN], seen
            ),
        }


def _compute_huber_loss(errors: Tensor) -> Tensor:
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.1)
