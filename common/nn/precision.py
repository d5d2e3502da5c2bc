"""Which parts of a network run in half precision."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Switches autocast off. Where it is off already, this costs next to nothing."""
    kind = device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


def as_float(inputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """On a CPU, torch converts bytes many times faster than booleans."""
    return (inputs.view(torch.uint8) if inputs.dtype == torch.bool else inputs).to(dtype)
