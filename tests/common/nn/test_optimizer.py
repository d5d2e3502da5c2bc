import copy

import pytest
import torch
from torch import nn

from apex_mesh.common.base.settings import OptimizerSettings
from apex_mesh.common.nn.optimizer import FIRST_LOSS_SCALE, Optimizer
from support.parts import DEVICES

REFERENCES = {
    "adam": lambda p: torch.optim.Adam(p, 0.1, (0.8, 0.9), 1e-3, weight_decay=0.01),
    "adamw": lambda p: torch.optim.AdamW(p, 0.1, (0.8, 0.9), 1e-3, weight_decay=0.01),
    "rmsprop": lambda p: torch.optim.RMSprop(p, 0.1, 0.9, 1e-3, weight_decay=0.01, centered=True),
    "sgd": lambda p: torch.optim.SGD(p, 0.1, momentum=0.8, weight_decay=0.01),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_steps_equal_torchs_own_clipping_schedule_and_rule(name):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    theirs = copy.deepcopy(ours)
    settings = {"learning_rate": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.01}
    optimizer = Optimizer(
        ours.parameters(),
        OptimizerSettings(name=name, milestones=(3, 6), max_grad_norm=2, **settings),
    )
    reference = REFERENCES[name](theirs.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(reference, [3, 6], 0.5)
    for scale in [0.01, 100] * 5:
        inputs = torch.randn(8, 3)
        optimizer.step(scale * ours(inputs).square().mean())
        reference.zero_grad()
        (scale * theirs(inputs).square().mean()).backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 2)
        reference.step()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_bad_gradient_leaves_no_trace(poison, name, device):
    states = []
    for factors in [1, 2], [poison, 1, poison, 2]:
        weight = nn.Parameter(torch.ones(2, device=device))
        optimizer = Optimizer([weight], OptimizerSettings(name=name, weight_decay=0.1))
        norms = [optimizer.step((weight * factor).sum())["grad_norm"] for factor in factors]
        assert [bool(norm.isfinite()) for norm in norms] == [factor in (1, 2) for factor in factors]
        states.append((weight, optimizer.state_dict()))
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_the_loss_scale_saves_small_float16_gradients_and_backs_off_from_large_ones(device):
    layer, ones = nn.Linear(1, 1, bias=False, device=device), torch.ones(1, 1, device=device)
    optimizer = Optimizer(layer.parameters(), OptimizerSettings(name="sgd"))

    def norm(gradient):
        with torch.autocast(device, torch.float16):
            return optimizer.step(layer(ones).float().sum() * gradient)["grad_norm"].item()

    assert norm(1e-8) == pytest.approx(1e-8, rel=0.01)  # float16 rounds this to 0
    assert [norm(30) for _ in range(4)] == [torch.inf] * 3 + [pytest.approx(30, rel=0.01)]
    assert optimizer.loss_scale.item() == pytest.approx(FIRST_LOSS_SCALE / 8, rel=0.01)


def test_rmsprop_stays_finite_under_a_constant_gradient():
    torch.manual_seed(0)
    weight, gradient = nn.Parameter(torch.zeros(1000)), torch.randn(1000)
    optimizer = Optimizer([weight], OptimizerSettings(name="rmsprop", betas=(0, 0.95), eps=1.5e-7))
    for _ in range(400):
        optimizer.descend(gradient.clone())
    assert weight.isfinite().all()
