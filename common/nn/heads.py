"""From features to values or logits."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from apex_mesh.common.nn.precision import full_precision
from apex_mesh.common.spaces.task import TaskSpec


def dense_layers(widths: Sequence[int], layer_norm: bool = False) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        norm = [nn.LayerNorm(outputs)] if layer_norm else []
        layers += [nn.Linear(inputs, outputs), *norm, nn.ReLU(inplace=True)]
    return layers


class Output(nn.Linear):
    """A last layer. Half precision would merge values that are close."""

    def forward(self, features: Tensor) -> Tensor:
        with full_precision(features.device):
            return super().forward(features.float())


def stream(widths: Sequence[int], outputs: int) -> nn.Module:
    return nn.Sequential(*dense_layers(widths), Output(widths[-1], outputs))


class Dueling(nn.Module):
    """Features to Q = V + A - mean(A), as [..., actions]."""

    def __init__(self, widths: Sequence[int], actions: int) -> None:
        super().__init__()
        self.value, self.advantage = stream(widths, 1), stream(widths, actions)

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.advantage(features)
        q: Tensor = self.value(features) + advantage - advantage.mean(-1, keepdim=True)
        return q


class Logits(nn.Module):
    """Features to a logit for each action.

    Where the task describes its actions by features, a logit is the sum of its features' scores.
    The weights then fit any set of actions with those features.
    """

    features: Tensor | None

    def __init__(self, task: TaskSpec, widths: list[int]) -> None:
        super().__init__()
        described = task.action_features
        features = None if described is None else torch.tensor(described.T, dtype=torch.float32)
        self.register_buffer("features", features, persistent=False)
        self.scores = stream(widths, task.actions.count if features is None else len(features))

    def forward(self, inputs: Tensor) -> Tensor:
        scores: Tensor = self.scores(inputs)
        with full_precision(scores.device):
            return scores if self.features is None else scores @ self.features
