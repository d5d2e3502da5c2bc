"""Several networks of one shape with stacked weights, so that each layer is one batched product."""

from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.nn.precision import full_precision


class StackedLayers(nn.Module):
    def __init__(self, inputs: int, settings: NetworkSettings, outputs: int, members: int) -> None:
        super().__init__()
        sizes = list(pairwise([inputs, *settings.hidden, *settings.streams, outputs]))
        # He's start. With torch's own, biases drown the input and a prior is the same everywhere.
        self.weights = nn.ParameterList(
            torch.randn(members, before, after) * (2 / before) ** 0.5 for before, after in sizes
        )
        self.biases = nn.ParameterList(torch.zeros(members, 1, after) for _, after in sizes)
        self.normalised = len(settings.hidden) * settings.layer_norm

    def forward(self, features: Tensor) -> Tensor:
        """[members, batch, inputs] to [members, batch, outputs]."""
        *hidden, output = zip(self.weights, self.biases, strict=True)
        for number, (weight, bias) in enumerate(hidden):
            # Half precision would round away the small differences between a plant's readings.
            takes_readings = number == 0 and features.dtype == weight.dtype
            with full_precision(features.device) if takes_readings else nullcontext():
                features = torch.baddbmm(bias, features, weight)
            if number < self.normalised:
                features = layer_norm(features, features.shape[2:])
            features = features.relu_()
        with full_precision(features.device):
            return torch.baddbmm(output[1], features.float(), output[0])


def dense_network(
    inputs: int, settings: NetworkSettings, outputs: int, members: int, head_scale: float
) -> StackedLayers:
    network = StackedLayers(inputs, settings, outputs, members)
    with torch.no_grad():
        network.biases[0].normal_(0, 0.3)  # or layer norm would hide the size of the inputs
        network.weights[-1].mul_(head_scale)
    return network
