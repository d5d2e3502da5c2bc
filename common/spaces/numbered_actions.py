"""Discrete actions that an agent knows by their numbers, as Q-learning needs them."""

from math import prod
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.protocol.layout import Column
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.actions import Actions
from apex_mesh.common.spaces.masks import end_to_end

MOST_COMBINATIONS = 10_000


def can_be_numbered(space: Space[Any]) -> bool:
    if isinstance(space, spaces.MultiDiscrete):
        return bool(prod(space.nvec.ravel().tolist()) <= MOST_COMBINATIONS)
    return isinstance(space, spaces.Discrete)


class NumberedActions(Actions):
    """They count from 0. Each combination of a MultiDiscrete's parts is one, except in a team."""

    combinations: Array | None = None
    """[count, parts]: what each action chooses in each part, counted from 0."""

    def __init__(self, space: Any, team: bool = False) -> None:
        self.space, self.kind = space, "team" if team else "Discrete"
        sizes = (
            [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.ravel().tolist()
        )
        if team and (space.nvec.ndim != 1 or np.ptp(sizes)):
            raise ConfigError(f"A team needs the same choices for each agent, unlike {space}.")
        self.count = sizes[0] if team else prod(sizes)
        self.column = Column(dtype="int32", shape=space.shape if team else (), below=self.count)
        self.legal_shape = self.mask_shape = *self.column.shape, self.count
        if isinstance(space, spaces.MultiDiscrete) and not team:
            self.combinations = np.indices(sizes).reshape(len(sizes), -1).T
            self.places_in_mask = self.combinations + np.cumsum([0, *sizes[:-1]])
            self.mask_shape = (sum(sizes),)

    def flags(self, mask: Any) -> Array:
        """MultiDiscrete has a mask for each part, apart or end to end."""
        if mask is None:
            return np.ones(self.mask_shape, bool)
        flags = np.asarray(mask if self.combinations is None else end_to_end(mask), bool)
        if flags.shape not in (self.mask_shape, self.mask_shape[-1:]):  # a team may share one
            raise ConfigError(f"The action mask has shape {flags.shape}, not {self.mask_shape}.")
        return flags if flags.shape == self.mask_shape else np.tile(flags, (*self.column.shape, 1))

    def legal(self, mask: Any) -> Array:
        flags = self.flags(mask)
        return flags if self.combinations is None else np.all(flags[self.places_in_mask], axis=1)

    def random(self, mask: Any, rng: np.random.Generator) -> Any:
        draws = rng.random((1, *self.legal_shape))
        return self.for_each_env((draws * self.legal(mask)).argmax(-1))[0]

    def from_env(self, action: Any) -> Array:
        choices = np.asarray(action, np.int64) - self.space.start
        if self.combinations is not None:
            choices = np.ravel_multi_index(choices.ravel(), self.space.nvec.ravel())
        return np.asarray(choices, self.column.dtype)

    def for_envs(self, actions: Array) -> Array:
        if self.combinations is not None:
            actions = self.combinations[actions].reshape(-1, *self.space.shape)
        return np.asarray(actions + self.space.start, self.space.dtype)

    def for_each_env(self, actions: Array) -> list[Any]:
        batch = self.for_envs(actions)
        return batch.tolist() if isinstance(self.space, spaces.Discrete) else list(batch)
