"""Checks a module's state on its way to and from the arrays that messages and files hold."""

import numpy as np
import torch
from torch import nn

from apex_mesh.common.base.errors import diverged
from apex_mesh.common.protocol.layout import Column
from apex_mesh.common.protocol.wire import Arrays, BadMessage


def require_finite(state: Arrays) -> Arrays:
    """All that is published or saved passes through here."""
    if not all(np.isfinite(array).all() for array in state.values()):
        raise diverged("the network holds NaN or infinity")
    return state


def weights_bytes(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in module.state_dict().values())


def load_weights(module: nn.Module, arrays: Arrays) -> None:
    """Load all of `arrays` into a module, or raise `BadMessage` and load nothing."""
    own = module.state_dict()
    if strays := own.keys() ^ arrays.keys():
        raise BadMessage(f"only one of the two networks has {min(strays)!r:.80}")
    for name, tensor in own.items():
        dtype = str(tensor.dtype).removeprefix("torch.")
        Column(dtype=dtype, shape=tensor.shape).check(name, arrays[name])
    for name, tensor in own.items():
        if tensor.is_cpu:  # spares the copy that torch wants of a read-only array
            tensor.numpy()[...] = arrays[name]
        else:
            tensor.copy_(torch.tensor(arrays[name]))
