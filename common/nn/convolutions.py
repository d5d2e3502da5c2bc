"""From images to features."""

from math import ceil, prod

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.nn.precision import as_float


def _has_channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal neighbours are the sides of a square image. Otherwise channels are the fewer."""
    return first == middle or (middle != last and last < first)


def _missing(side: int, settings: NetworkSettings) -> int:
    """The padding with which the strides leave out no row, or no column."""
    needed = side
    for _, kernel, stride in settings.convolutions:
        needed = max(0, ceil((needed - kernel) / stride)) + 1
    for _, kernel, stride in reversed(settings.convolutions):
        needed = (needed - 1) * stride + kernel
    return needed - side


class Residual(nn.Module):
    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        width = groups * channels
        first, second = (nn.Conv2d(width, width, 3, padding=1, groups=groups) for _ in range(2))
        self.layers = nn.Sequential(first, nn.ReLU(True), second)

    def forward(self, images: Tensor) -> Tensor:
        change: Tensor = self.layers(images)
        return (images + change).relu_()


class Convolutions(nn.Module):
    """Frame stacks [batch, frames, *image] to features. Channels may be first, last or absent."""

    def __init__(self, shape: tuple[int, ...], settings: NetworkSettings, groups: int = 1) -> None:
        """With several `groups`, as many stacks in a row each go through a network of their own."""
        super().__init__()
        if len(shape) not in (2, 3):
            raise ConfigError(f"network.convolutions needs images, not observations of {shape}.")
        self.channels_last = len(shape) == 3 and _has_channels_last(*shape)
        self.image = height, width = shape[:2] if self.channels_last else shape[-2:]
        channels = settings.frames * prod(shape) // (height * width)
        self.padding = [_missing(side, settings) * settings.pad_images for side in self.image]
        height, width = height + self.padding[0], width + self.padding[1]
        self.layers = nn.Sequential()
        for outputs, kernel, stride in settings.convolutions:
            if kernel > min(height, width):
                raise ConfigError(f"Images of {shape} are too small for network.convolutions.")
            self.layers += nn.Sequential(
                nn.Conv2d(groups * channels, groups * outputs, kernel, stride, groups=groups),
                nn.ReLU(True),
            )
            if len(self.layers) == 2:
                blocks = range(settings.residual_blocks)
                self.layers.extend(Residual(outputs, groups) for _ in blocks)
            channels = outputs
            height, width = ((side - kernel) // stride + 1 for side in (height, width))
        self.width = channels * height * width

    def forward(self, frames: Tensor) -> Tensor:
        if self.channels_last:
            frames = frames.movedim(-1, 2)
        kind = frames.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        images = frames.reshape(len(frames), -1, *self.image)
        if any(self.padding):
            images = pad(images, (0, self.padding[1], 0, self.padding[0]))
        # Convolutions are faster with channels last in memory.
        images = as_float(images.movedim(1, -1).contiguous(), dtype).movedim(-1, 1)
        features: Tensor = self.layers(images.div_(255) if frames.dtype == torch.uint8 else images)
        return features.flatten(1)
