"""An env's actions, as agents choose them and as the env takes them."""

from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.errors import ConfigError
from apex_mesh.common.layout import Column
from apex_mesh.common.wire import Array

ActionKind = Literal["Discrete", "Box", "team"]
TEAM_FIELDS = {"views", "present", "neighbours"}


def is_team(observation_space: Space[Any]) -> bool:
    return isinstance(observation_space, spaces.Dict) and set(observation_space) >= TEAM_FIELDS


class Actions:
    """Agents count discrete actions from 0, and give continuous ones as a vector in [-1, 1]."""

    kind: ActionKind
    count: int
    """The choices of one agent, or the length of the vector."""

    def __init__(self, space: Space[Any], team: bool) -> None:
        self._space: Any = space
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
        else:
            raise ConfigError(
                f"No agent handles {type(space).__name__} actions. Use Discrete, Box, or a team's."
            )

    def for_envs(self, actions: Array) -> Array:
        """From agents' actions [envs, ...] to a batch of the space's own."""
        space = self._space
        if self.kind != "Box":
            return np.asarray(actions.astype(np.int64) + space.start)
        share = (actions.reshape(-1, *space.shape) + 1) / 2
        scaled: Array = space.low * (1 - share) + space.high * share
        return scaled.clip(space.low, space.high).astype(space.dtype)

    def for_each_env(self, actions: Array) -> list[Any]:
        batch = self.for_envs(actions)
        return batch.tolist() if self.kind == "Discrete" else list(batch)
