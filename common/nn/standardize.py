"""Scales inputs by their running moments."""

import torch
from torch import Tensor, nn

from apex_mesh.common.nn.precision import as_float

UNUSUAL, FAR, TRIMMED, MOST_SORTED = 20, 10, 0.1, 1024
"""A value sets no scale if it lies that many deviations from the running mean, and that many
times further out than the bulk of its batch. So a sensor's code for "no reading" blinds nothing."""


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
        self.resting = 0
        """The batches to pass over, while weights that came with this scaling cannot follow it."""

    def fit(self, inputs: Tensor) -> None:
        if self.resting:
            self.resting -= 1
            return
        inputs = as_float(inputs.reshape(-1, len(self.scale)))
        mean, variance = self.moments
        unusual = (inputs - mean).square() > UNUSUAL**2 * variance
        if not inputs.is_cpu or unusual.any():  # a GPU is not waited for
            middle, reach = _bulk(inputs[:: 1 + len(inputs) // MOST_SORTED])
            inputs = middle.where(unusual & ((inputs - middle).abs() > FAR * reach), inputs)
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


def _bulk(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """For each column, its median and the range of its distinct values without the outermost.

    The range is at least the smallest step between two, so a flag that is rarely set is no outlier.
    """
    values = inputs.sort(0).values
    steps = values.diff(dim=0, prepend=values[:1])
    ranks = (steps > 0).cumsum(0)
    trimmed = (TRIMMED * ranks[-1]).ceil()
    low = values.where(ranks >= trimmed, torch.inf).amin(0)
    high = values.where(ranks <= ranks[-1] - trimmed, -torch.inf).amax(0)
    return values[len(values) // 2], (high - low).maximum(steps.where(steps > 0, torch.inf).amin(0))


def _with_changes(frames: Tensor) -> Tensor:
    frames = as_float(frames)
    changes = frames[:, 1:] - frames[:, :-1]
    return torch.cat([changes.abs().log1p() * changes.sign(), frames[:, -1:]], 1)
