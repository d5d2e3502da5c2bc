"""Networks as users bring them. They are apart from the envs, whose workers load no torch."""

import torch
from torch import nn


class Front(nn.Module):
    """Has a lazy layer, a frozen one and dropout, and notes what it was shown."""

    def __init__(self, space, frames):
        super().__init__()
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.layers = nn.Sequential(nn.LazyLinear(8), nn.Dropout(0.1), self.frozen)

    def forward(self, observation):
        parts = observation if isinstance(observation, dict) else {"": observation}
        self.shapes = {name: part.shape for name, part in parts.items()}
        return self.layers(torch.cat([part.flatten(1) for part in parts.values()], 1))


class Branching(Front):
    def forward(self, observation):
        return super().forward(observation if observation.max() < 9 else observation / 9)


class Unflattened(nn.Identity):
    pass
