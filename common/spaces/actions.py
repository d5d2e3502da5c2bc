"""An env's actions, as agents choose them and as the env takes them."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np

from apex_mesh.common.protocol.layout import Column
from apex_mesh.common.protocol.wire import Array

ActionKind = Literal["Discrete", "Box", "composite", "team"]


class Actions(ABC):
    """Translates between an action space and a row's `action` and `action_mask`."""

    space: Any
    kind: ActionKind
    count: int
    """The choices of one agent, or the length of the vector."""
    column: Column
    legal_shape: tuple[int, ...]
    """Of a row's mask."""
    mask_shape: tuple[int, ...]
    """Of the env's mask as one array."""

    @abstractmethod
    def flags(self, mask: Any) -> Array:
        """The env's mask as one array. None allows everything."""

    def legal(self, mask: Any) -> Array:
        """From the env's mask to a row's."""
        return self.flags(mask)

    @abstractmethod
    def random(self, mask: Any, rng: np.random.Generator) -> Any:
        """A uniform legal action, as the env takes it."""

    @abstractmethod
    def from_env(self, action: Any) -> Array:
        """From one action of the space to a row's."""

    @abstractmethod
    def for_envs(self, actions: Array) -> Any:
        """From agents' actions [envs, ...] to a batch, as a vector env takes it."""

    @abstractmethod
    def for_each_env(self, actions: Array) -> list[Any]:
        """From agents' actions [envs, ...] to one of the space's own for each env."""
