"""The user's own first layers, which see an observation in the form of its space."""

from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.modules import find_class
from apex_mesh.common.spaces.task import TaskSpec


def unflatten(space: Space[Any], flat: Tensor) -> Any:
    """Undoes Gymnasium's `flatten` on the last axis, except that categories stay one-hot."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = list(space.values() if isinstance(space, spaces.Dict) else space)
        values = map(unflatten, parts, flat.split([spaces.flatdim(part) for part in parts], -1))
        return (
            dict(zip(space, values, strict=True)) if isinstance(space, spaces.Dict) else (*values,)
        )
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return flat.reshape(*flat.shape[:-1], *space.shape)
    return flat


class CustomEncoder(nn.Module):
    def __init__(self, name: str, task: TaskSpec, frames: int) -> None:
        super().__init__()
        self._space = task.observation_space
        if task.actions.kind == "team":
            self._space = spaces.Box(-torch.inf, torch.inf, task.view.shape)
        if ":" not in name:
            raise ConfigError(f"network.custom takes module:Class, not {name!r}.")
        self.own = find_class(name, nn.Module)(self._space, frames)
        with torch.no_grad():  # this also gives lazy layers their shapes
            shape = list(getattr(self(torch.zeros(2, frames, *task.view.shape)), "shape", ()))
        if len(shape) != 2 or shape[0] != 2:
            raise ConfigError(f"{name} must return [batch, features]. For 2 it gave {shape}.")
        self.width = shape[1]

    def forward(self, frames: Tensor) -> Tensor:
        # Dropout and batch norm are for the passes that are learned from.
        if self.own.training != (learning := torch.is_grad_enabled()):
            self.own.train(learning)
        features: Tensor = self.own(unflatten(self._space, frames.float().flatten(2)))
        return features
