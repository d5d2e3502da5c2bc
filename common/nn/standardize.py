"""Scales inputs by their running moments."""

import torch
from torch import Tensor, nn

from apex_mesh.common.nn.precision import as_float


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


class StandardizeWithChanges(Standardize):
    """For stacks [batch, frames, ...]. Each older frame is replaced by its change to the next.

    A velocity is a small difference between large inputs, and this gives it a scale of its own.
    The logarithm keeps rare jumps from setting that scale.
    """

    def fit(self, inputs: Tensor) -> None:
        super().fit(_with_changes(inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(_with_changes(inputs))


def _with_changes(frames: Tensor) -> Tensor:
    frames = as_float(frames)
    changes = frames[:, 1:] - frames[:, :-1]
    return torch.cat([changes.abs().log1p() * changes.sign(), frames[:, -1:]], 1)
