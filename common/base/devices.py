"""From a device's name in the settings to a device of this machine."""

import ctypes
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
            raise ConfigError(f"There is no device {name!r}: {_cause_of_absence(gpus)}.")
        _require_kernels(device)
    return device


def expects_a_gpu(name: str) -> bool:
    """It makes no CUDA context, which would keep other processes off a card in exclusive mode."""
    return name.startswith("cuda") or (name == "auto" and torch.cuda.device_count() > 0)


def _cause_of_absence(gpus: int) -> str:
    if gpus:
        return f"torch sees {gpus} CUDA devices"
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built for the CPU. Install its build for CUDA"
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "NVIDIA's driver, libcuda.so.1, is not installed or not on LD_LIBRARY_PATH"
    return "the driver shows no card. Check nvidia-smi and CUDA_VISIBLE_DEVICES"


def _require_kernels(device: torch.device) -> None:
    """torch also sees GPUs that it was not built for, and only fails at their first kernel."""
    try:
        with torch.cuda.device(device):
            torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        reason += ". An older card needs a build for an older CUDA" * ("no kernel image" in reason)
        raise ConfigError(f"torch {torch.__version__} cannot use {device}: {reason}.") from None


@cache
def _warn_once(reason: str) -> None:
    log.warning("%s The CPU is used instead.", reason)
