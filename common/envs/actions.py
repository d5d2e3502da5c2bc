"""An env's actions, as agents choose them and as the env takes them."""

from math import prod
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.protocol.layout import Column
from apex_mesh.common.protocol.wire import Array

ActionKind = Literal["Discrete", "Box", "team"]
TEAM_FIELDS = {"views", "present", "neighbours"}
MOST_COMBINATIONS = 10_000


def is_team(observation_space: Space[Any]) -> bool:
    return isinstance(observation_space, spaces.Dict) and set(observation_space) >= TEAM_FIELDS


class Actions:
    """Agents count discrete actions from 0, and give continuous ones as a vector in [-1, 1].

    Each combination of a MultiDiscrete space's parts is one discrete action.
    """

    kind: ActionKind
    count: int
    """The choices of one agent, or the length of the vector."""
    combinations: Array | None = None
    """[count, parts]: what each action chooses in each part, counted from 0."""

    def __init__(self, space: Space[Any], team: bool) -> None:
        self.space: Any = space
        if isinstance(space, spaces.Discrete):
            self.kind, self.count = "Discrete", int(space.n)
            self.column = Column(dtype="int32", below=self.count)
        elif isinstance(space, spaces.Box):
            if not (space.is_bounded() and space.dtype.kind == "f"):
                raise ConfigError(f"Box actions must be floats with finite bounds, unlike {space}.")
            self.kind, self.count = "Box", space.low.size
            self.column = Column(dtype="float32", shape=(self.count,), limit=1)
        elif team and isinstance(space, spaces.MultiDiscrete):
            if space.nvec.ndim != 1 or np.ptp(space.nvec):
                raise ConfigError(f"A team needs the same choices for each agent, unlike {space}.")
            self.kind, self.count = "team", int(space.nvec[0])
            self.column = Column(dtype="int32", shape=space.shape, below=self.count)
        elif isinstance(space, spaces.MultiDiscrete):
            sizes = space.nvec.ravel().tolist()
            self.kind, self.count = "Discrete", prod(sizes)
            if self.count > MOST_COMBINATIONS:
                raise ConfigError(
                    f"{space} has {self.count:,} combinations of actions, and the limit is "
                    f"{MOST_COMBINATIONS:,}. Let the env take its parts over several steps."
                )
            self.column = Column(dtype="int32", below=self.count)
            self.combinations = np.indices(sizes).reshape(len(sizes), -1).T
            self.places_in_mask = self.combinations + np.cumsum([0, *sizes[:-1]])
        else:
            raise ConfigError(
                f"No agent handles {type(space).__name__} actions. "
                "Use Discrete, MultiDiscrete or Box."
            )

    @property
    def mask_shape(self) -> tuple[int, ...]:
        if self.combinations is None:
            return (*self.column.shape, self.count)
        return (int(self.space.nvec.sum()),)

    def flags(self, mask: Any) -> Array:
        """An env's mask as one array. MultiDiscrete has one for each part, apart or end to end."""
        if mask is None:
            return np.ones(self.mask_shape, bool)
        flags = np.asarray(mask if self.combinations is None else np.hstack(mask), bool)
        if flags.shape not in (self.mask_shape, self.mask_shape[-1:]):  # a team may share one
            raise ConfigError(f"The action mask has shape {flags.shape}, not {self.mask_shape}.")
        return flags if flags.shape == self.mask_shape else np.tile(flags, (*self.column.shape, 1))

    def legal(self, mask: Any) -> Array:
        """From an env's mask to a flag for each of the agent's actions."""
        flags = self.flags(mask)
        return flags if self.combinations is None else np.all(flags[self.places_in_mask], axis=1)

    def random(self, mask: Any, rng: np.random.Generator) -> Any:
        """A uniform legal action, as the env takes it."""
        if self.kind == "Box":
            return self.for_each_env(rng.uniform(-1, 1, (1, self.count)))[0]
        draws = rng.random((1, *self.column.shape, self.count))
        return self.for_each_env((draws * self.legal(mask)).argmax(-1))[0]

    def for_envs(self, actions: Array) -> Array:
        """From agents' actions [envs, ...] to a batch of the space's own."""
        space = self.space
        if self.combinations is not None:
            actions = self.combinations[actions].reshape(-1, *space.shape)
        if self.kind != "Box":
            return np.asarray(actions + space.start, space.dtype)
        share = (actions.reshape(-1, *space.shape) + 1) / 2
        scaled: Array = space.low * (1 - share) + space.high * share
        return scaled.clip(space.low, space.high).astype(space.dtype)

    def for_each_env(self, actions: Array) -> list[Any]:
        batch = self.for_envs(actions)
        return batch.tolist() if isinstance(self.space, spaces.Discrete) else list(batch)
