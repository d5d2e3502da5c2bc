"""A bonus for unusual states, for as long as every step just costs the same.

A task that charges for each step until a goal tells the agent nothing before it first gets there,
so its greedy policy is noise. With this bonus it heads away from where it has been.
"""

import torch
from torch import Tensor, nn


def novelty(inputs: Tensor) -> Tensor:
    """The root mean square of standardised `inputs` [batch, width]."""
    return inputs.square().mean(1).sqrt()


class NoveltyBonus(nn.Module):
    """It fades as other rewards or terminals are sampled, and at the latest over `UPDATES`."""

    UPDATES, ENOUGH_NEWS = 2000, 2
    news: Tensor
    """The batches' worth of samples so far that had an unusual reward or a terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("news", torch.zeros(()))

    def forward(self, *, reward: Tensor, discount: Tensor, inputs: Tensor, updates: int) -> Tensor:
        """For steps that end in `inputs`. `reward`, `discount` and the result are [batch, 1]."""
        ended = discount == 0
        return self.worth(reward, ended, updates) * novelty(inputs)[:, None] * ~ended

    def worth(self, reward: Tensor, ended: Tensor, updates: int) -> Tensor:
        """Of one unit of novelty: the usual cost of a step, as far as it has not faded."""
        usual = reward.median()
        self.news += ((reward != usual) | ended).float().mean()
        left = (1 - self.news / self.ENOUGH_NEWS).clamp(min=0) * max(0, 1 - updates / self.UPDATES)
        return left * (-usual).clamp(min=0)
