"""From a device's name in the settings to a device of this machine."""

import torch

from apex_mesh.common.base.errors import ConfigError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (gpus := torch.cuda.device_count()):
        raise ConfigError(f"There is no device {name!r}: torch sees {gpus} CUDA devices.")
    return device
