import pytest
import torch

from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.nn.ensemble import StackedLayers
from apex_mesh.common.nn.popart import PopArt


def test_it_has_the_moments_of_all_targets_and_the_critics_values_stay():
    torch.manual_seed(0)
    critic, popart = StackedLayers(3, NetworkSettings(hidden=(8,)), 2, members=2), PopArt()
    inputs, batches = torch.randn(2, 5, 3), torch.randn(4, 30) * torch.tensor([[1], [9], [2], [40]])
    before = popart(critic(inputs).sum(2))
    for targets in (batches := batches + torch.arange(4)[:, None]):
        popart.fit(targets, [critic])
    torch.testing.assert_close(popart(critic(inputs).sum(2)), before, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        (popart.variance, popart.mean), torch.var_mean(batches, correction=0)
    )


@pytest.mark.parametrize(("target", "scale"), [(0, 1), (-50, 5), (torch.nan, 1), (torch.inf, 1)])
def test_targets_without_a_spread_leave_a_usable_scale(target, scale):
    (popart := PopArt()).fit(torch.full((8,), float(target)))
    assert popart.scale.item() == pytest.approx(scale)
