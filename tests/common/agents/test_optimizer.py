import copy

import pytest
import torch
from torch import nn

from apex_mesh.common.agents.optimizer import MAX_SKIPS_IN_A_ROW, Optimizer
from apex_mesh.common.config import OptimizerSettings
from apex_mesh.common.errors import RunError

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


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_bad_gradient_is_skipped_and_counted_until_there_are_too_many(poison):
    weight = nn.Parameter(torch.ones(2))
    optimizer = Optimizer([weight], OptimizerSettings(name="sgd", learning_rate=0.25))
    assert optimizer.step((weight * poison).sum())["skipped_updates"] == 1
    optimizer.step(weight.sum())
    assert weight.tolist() == [0.75, 0.75]
    for _ in range(MAX_SKIPS_IN_A_ROW - 1):
        optimizer.step((weight * poison).sum())
    with pytest.raises(RunError, match="diverged"):
        optimizer.step((weight * poison).sum())
    assert weight.tolist() == [0.75, 0.75]
