"""From an agent's scores to the env's action, in tensor operations and for one env."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from apex_mesh.common.spaces.actions import Actions
from apex_mesh.common.spaces.numbered_actions import NumberedActions
from apex_mesh.common.spaces.structure import nested
from apex_mesh.common.spaces.vector_actions import Leaf, VectorActions


class NumberSelector(nn.Module):
    """`NumberedActions.legal`, the greedy choice and `for_envs`."""

    def __init__(self, actions: NumberedActions) -> None:
        super().__init__()
        self.shape = actions.space.shape
        self.start = torch.tensor(actions.space.start, dtype=torch.int64)
        self.in_parts = actions.combinations is not None
        if self.in_parts:
            self.combinations = torch.tensor(actions.combinations)
            self.places_in_mask = torch.tensor(actions.places_in_mask)

    def forward(self, scores: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The env's action, and the agent's number for it."""
        if mask is not None:
            legal = mask[self.places_in_mask].all(1) if self.in_parts else mask
            scores = scores.where(legal, -torch.inf)
        best = scores.argmax(-1)
        action = self.combinations[best.reshape(1)].reshape(self.shape) if self.in_parts else best
        return action + self.start, best.flatten()[0]


class LeafSelector(nn.Module):
    """`VectorActions.choose` and `Leaf.values`, for one array of an action."""

    def __init__(self, leaf: Leaf, actions: VectorActions) -> None:
        super().__init__()
        self.leaf, self.dtype = leaf, getattr(torch, leaf.space.dtype.name)
        self.low, self.high = torch.tensor(leaf.low), torch.tensor(leaf.high)
        if not isinstance(leaf.space, spaces.Box):
            parts = np.arange(leaf.entries.start, leaf.entries.stop) - actions.continuous
            sizes = actions.sizes[parts, None]
            choices = np.minimum(np.arange(sizes.max()), sizes - 1)  # a short part repeats its last
            self.places = torch.tensor(actions.continuous + actions.starts[parts, None] + choices)

    def forward(self, scores: Tensor) -> Tensor:
        leaf, low, high = self.leaf, self.low, self.high
        if not isinstance(leaf.space, spaces.Box):
            return (low + scores[self.places].argmax(1).reshape(low.shape)).to(self.dtype)
        share = (scores[leaf.entries].reshape(low.shape) + 1) / 2
        if leaf.whole:
            values = low + (share * (high - low + 1)).floor()
        else:
            values = low * (1 - share) + high * share
        return values.clamp(low, high).to(self.dtype)


class VectorSelector(nn.Module):
    """Gives the action in the structure of its space."""

    def __init__(self, actions: VectorActions) -> None:
        super().__init__()
        self.space, self.continuous = actions.space, actions.continuous
        self.leaves = nn.ModuleList(LeafSelector(leaf, actions) for leaf in actions.leaves)

    def forward(self, scores: Tensor, mask: Tensor | None) -> tuple[Any, Tensor]:
        if mask is not None:
            entries, logits = scores.split([self.continuous, len(mask)])
            scores = torch.cat([entries, logits.where(mask, -torch.inf)])
        return nested(self.space, (leaf(scores) for leaf in self.leaves)), torch.zeros(())


def selector_for(actions: Actions) -> nn.Module:
    if isinstance(actions, VectorActions):
        return VectorSelector(actions)
    assert isinstance(actions, NumberedActions)
    return NumberSelector(actions)
