"""PopArt (van Hasselt et al. 2016): a critic learns values in units of their own spread."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from apex_mesh.common.nn.ensemble import StackedLayers


class PopArt(nn.Module):
    """A value is `mean + scale * output`. When those two move, the critic's values do not."""

    MEMORY = 50
    """Batches older than about this many fade."""
    FLOOR = 0.1
    """The scale is at least this share of the mean, so that equal values can still move."""

    mean: Tensor
    variance: Tensor
    scale: Tensor
    batches: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in "mean", "variance", "batches":
            self.register_buffer(name, torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def normalize(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale

    def forward(self, outputs: Tensor) -> Tensor:
        return torch.addcmul(self.mean, outputs, self.scale)

    @torch.no_grad()
    def fit(self, targets: Tensor, critics: Iterable[StackedLayers] = ()) -> None:
        """Follow these targets. A critic's first output is a value, and any others add to it."""
        variance, mean = torch.var_mean(targets.nan_to_num(0, 0, 0), correction=0)
        share = self.batches.add_(1).clamp_(max=self.MEMORY).reciprocal()
        shift = share * (mean - self.mean)
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean).square(), share)
        self.mean += shift
        scale = torch.hypot(self.variance.sqrt(), self.FLOOR * self.mean)
        scale = scale.where(scale > 0, self.scale)
        ratio, offset = self.scale / scale, shift / scale
        for critic in critics:
            critic.weights[-1].mul_(ratio)
            critic.biases[-1].mul_(ratio)[..., 0].sub_(offset)
        self.scale.copy_(scale)
