"""Moves a module's state to and from the arrays that messages and files hold."""

from typing import Any

import numpy as np
import torch
from torch import nn

from apex_mesh.common.errors import RunError
from apex_mesh.common.layout import Column
from apex_mesh.common.wire import Arrays, BadMessage


def to_arrays(state: Any) -> Any:
    """A copy of a `state_dict` on the CPU. Nothing that is not finite gets past this point."""
    if isinstance(state, dict):
        return {key: to_arrays(value) for key, value in state.items()}
    if not isinstance(state, torch.Tensor):
        return state
    array = state.detach().to("cpu", copy=True).numpy()
    if not np.isfinite(array).all():
        raise RunError(
            "Training diverged: the network holds NaN or infinity. What was saved before is "
            "intact. Lower optimizer.learning_rate, or scale the env's rewards and observations."
        )
    return array


def to_tensors(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: to_tensors(value) for key, value in state.items()}
    return torch.from_numpy(state.copy()) if isinstance(state, np.ndarray) else state


def load_weights(module: nn.Module, arrays: Arrays) -> None:
    """Load all of `arrays` into a module on the CPU, or raise `BadMessage` and load nothing."""
    own = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    if strays := own.keys() ^ arrays.keys():
        raise BadMessage(f"only one of the two networks has {min(strays)!r:.80}")
    for name, array in own.items():
        Column(dtype=array.dtype.name, shape=array.shape).check(name, arrays[name])
    for name, array in own.items():
        array[...] = arrays[name]
