"""From observations to features: input scaling, convolutions and the shared dense layers."""

from math import prod

import torch
from torch import Tensor, nn

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.nn.custom_encoder import CustomEncoder
from apex_mesh.common.nn.heads import dense_layers
from apex_mesh.common.nn.precision import as_float


def _has_channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal neighbours are the sides of a square image. Otherwise channels are the fewer."""
    return first == middle or (middle != last and last < first)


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
        # Convolutions are faster with channels last in memory.
        images = as_float(images.movedim(1, -1).contiguous(), dtype).movedim(-1, 1)
        features: Tensor = self.layers(images.div_(255) if frames.dtype == torch.uint8 else images)
        return features.flatten(1)


class Standardize(nn.Module):
    """Flattens inputs, and shifts and scales each by the moments of the batches fitted so far.

    With a width of 1, all inputs share their moments, as the pixels of an image should.
    """

    MEMORY = 200
    """Batches older than about this many fade, so the scaling follows a changed env."""

    shift: Tensor
    scale: Tensor
    moments: Tensor
    batches: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("moments", torch.zeros(2, width))
        self.register_buffer("batches", torch.zeros(()))

    def fit(self, inputs: Tensor) -> None:
        inputs = as_float(inputs.reshape(-1, len(self.scale)))
        mean, variance = self.moments
        self.batches.add_(1).clamp_(max=self.MEMORY)
        new_variance, new_mean = torch.var_mean(inputs, dim=0, correction=0)
        share = 1 / self.batches
        variance.lerp_(new_variance + (1 - share) * (new_mean - mean).square(), share)
        mean.lerp_(new_mean, share)
        self.scale.copy_(torch.where(variance > 0, variance.rsqrt(), 1))
        self.shift.copy_(-mean * self.scale)

    def forward(self, inputs: Tensor) -> Tensor:
        # The bound keeps an input that is nearly always the same from exploding when it is not.
        return torch.addcmul(self.shift, as_float(inputs.flatten(1)), self.scale).clamp_(-5, 5)


def image_scaling(task: TaskSpec, settings: NetworkSettings) -> Standardize | None:
    """For convolutions, which themselves scale only uint8."""
    unscaled = settings.standardize and task.view.dtype not in ("uint8", "bool")
    return Standardize(1) if unscaled else None


class Torso(nn.Module):
    """Frame stacks [batch, frames, ...] of the task's own dtype to features [batch, width]."""

    def __init__(self, task: TaskSpec, settings: NetworkSettings) -> None:
        super().__init__()
        shape, inputs = task.view.shape, settings.frames * task.view.size
        self.front: nn.Module
        self.contrast: Standardize | None = None
        if settings.custom:
            self.front = CustomEncoder(settings.custom, task, settings.frames)
            inputs = self.front.width
        elif settings.convolutions:
            self.front, self.contrast = Convolutions(shape, settings), image_scaling(task, settings)
            inputs = self.front.width
        else:
            self.front = Standardize(inputs) if settings.standardize else nn.Flatten()
        widths = [inputs, *settings.hidden]
        self.layers = nn.Sequential(*dense_layers(widths, settings.layer_norm))
        self.width = widths[-1]

    @property
    def scaling(self) -> Standardize | None:
        return self.front if isinstance(self.front, Standardize) else self.contrast

    def fit(self, frames: Tensor) -> None:
        """Adapt the scaling of inputs to a batch."""
        if self.scaling is not None:
            self.scaling.fit(frames)

    def encode(self, frames: Tensor) -> Tensor:
        """The inputs of the dense layers."""
        if self.contrast is not None:
            frames = self.contrast(frames).view(frames.shape)
        inputs: Tensor = self.front(frames)
        return inputs if inputs.is_floating_point() else as_float(inputs)

    def forward(self, frames: Tensor) -> Tensor:
        features: Tensor = self.layers(self.encode(frames))
        return features
