"""From a device's name in the settings to a device of this machine."""

import logging
from functools import cache

import torch

from apex_mesh.common.base.errors import ConfigError

log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        if torch.cuda.is_available():
            try:
                return choose_device("cuda")
            except ConfigError as error:
                _warn_once(error.message)
        return torch.device("cpu")
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= (gpus := torch.cuda.device_count()):
            raise ConfigError(f"There is no device {name!r}: torch sees {gpus} CUDA devices.")
        _require_kernels(device)
    return device


def _require_kernels(device: torch.device) -> None:
    """torch also sees GPUs that it was not built for, and only fails at their first kernel."""
    try:
        with torch.cuda.device(device):
            torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"torch {torch.__version__} cannot use {device}: {reason}.") from None


@cache
def _warn_once(reason: str) -> None:
    log.warning("%s The CPU is used instead.", reason)
