"""Target networks."""

from copy import deepcopy
from typing import TypeVar

import torch
from torch import nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def frozen_copy(module: ModuleT) -> ModuleT:
    return deepcopy(module).requires_grad_(False)


@torch.no_grad()
def copy_weights(module: nn.Module, *, into: nn.Module) -> None:
    for tensors in nn.Module.parameters, nn.Module.buffers:
        for source, copy in zip(tensors(module), tensors(into), strict=True):
            copy.copy_(source)


@torch.no_grad()
def move_weights(module: nn.Module, *, into: nn.Module, share: float) -> None:
    """Polyak averaging: the copy's parameters go that share of the way to the module's."""
    torch._foreach_lerp_(list(into.parameters()), list(module.parameters()), share)
