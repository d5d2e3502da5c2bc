import numpy as np
import pytest
import torch

from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.nn.convolutions import Convolutions
from apex_mesh.common.nn.standardize import Standardize, StandardizeWithChanges


def test_standardize_uses_the_moments_of_all_batches_together():
    torch.manual_seed(0)
    noise = torch.rand(5, 64, 2) + torch.arange(5)[:, None, None]
    batches = noise * torch.tensor([1e-4, 1e4]) + torch.tensor([0, 1e5])
    layer, everything = Standardize(2), batches.flatten(0, 1)
    for batch in batches:
        layer.fit(batch)
    expected = (everything - everything.mean(0)) / everything.std(0, correction=0)
    torch.testing.assert_close(layer(everything), expected, atol=1e-4, rtol=0)


def test_an_input_that_has_never_varied_stays_tame():
    layer = Standardize(2)
    layer.fit(torch.tensor([[7.0, 0.0], [7.0, 1e-9]]))
    assert layer(torch.tensor([[8.0, 1.0]])).tolist() == [[1, 5]]


def test_a_small_velocity_gets_as_large_a_scale_as_the_place():
    place, velocity = torch.arange(200.0), torch.tensor([-1.0, 1.0]).repeat(100)
    frames, layer = torch.stack([place - velocity, place], 1)[..., None], StandardizeWithChanges(2)
    layer.fit(frames)
    expected = torch.stack([velocity, (place - place.mean()) / place.std(correction=0)], 1)
    torch.testing.assert_close(layer(frames), expected)


@pytest.mark.parametrize(
    ("shape", "image"),
    [
        ((10, 10, 10), (10, 10)),
        ((17, 8, 8), (8, 8)),
        ((21, 16, 3), (21, 16)),
        ((3, 21, 16), (21, 16)),
    ],
)
def test_the_channel_axis_is_found(shape, image):
    assert Convolutions(shape, NetworkSettings(convolutions=[(2, 3, 1)])).image == image


@pytest.mark.parametrize(
    ("share", "codes"), [(0.01, [-9999]), (0.2, [-9999]), (0.05, [-9999, -999, 65535]), (0, [0])]
)
def test_a_code_for_no_reading_sets_no_scale_and_a_rare_flag_still_does(share, codes):
    rng, scaling = np.random.default_rng(0), Standardize(3)
    for _ in range(50):
        inputs = np.column_stack([rng.normal(20, 2, 128), rng.random((128, 2)) < [0.5, 0.01]])
        inputs[rng.random(128) < share, :2] = rng.choice(codes)
        scaling.fit(torch.tensor(inputs).float())
    assert (1 / scaling.scale).tolist() == pytest.approx([2, 0.5, 0.1], rel=0.25)


def test_the_scaling_follows_an_input_that_moves_far_away():
    rng, scaling = np.random.default_rng(0), Standardize(1)
    for share in np.linspace(0, 1, 100):
        inputs = rng.normal(0, 0.001, 128) + (rng.random(128) < share) * rng.normal(500, 50, 128)
        scaling.fit(torch.tensor(inputs).float())
    assert 1 / scaling.scale.item() == pytest.approx(250, rel=0.1)
