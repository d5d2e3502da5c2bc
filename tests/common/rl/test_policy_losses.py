from math import log

import pytest
import torch

from apex_mesh.common.rl.policy_losses import (
    deterministic_policy_loss,
    effective_sample_size,
    interpolated_policy_loss,
    policy_gradient_loss,
    truncated_importance_weight,
)


def test_the_policy_gradient_does_not_train_the_critic_and_shapes_do_not_broadcast():
    advantage, log_prob = torch.tensor([2.0, -1.0], requires_grad=True), torch.tensor([-1.0, -2.0])
    loss = policy_gradient_loss(log_prob=log_prob, advantage=advantage)
    assert (loss.tolist(), loss.requires_grad) == ([2, -2], False)
    with pytest.raises(ValueError, match="one shape"):
        policy_gradient_loss(log_prob=log_prob, advantage=advantage[:, None])


def test_a_deterministic_policy_climbs_the_critic_and_pays_for_saturation():
    q, raw_action = torch.tensor([5.0, 0.0]), torch.tensor([[0.0, 0.0], [2.0, 4.0]])
    loss = deterministic_policy_loss(q=q, raw_action=raw_action, saturation_cost=0.5)
    assert loss.tolist() == [-5, 5]


def test_importance_weights_are_truncated_at_one():
    prob, behaviour_prob = torch.tensor([0.25, 0.5, 0.5]), torch.tensor([0.5, 0.25, 0])
    rho = truncated_importance_weight(prob=prob, behaviour_prob=behaviour_prob)
    assert rho.tolist() == [0.5, 1, 1]


def test_the_policys_loss_on_a_worked_example():
    loss = interpolated_policy_loss(
        log_probs=torch.tensor([[0.25, 0.75]]).log(),
        old_probs=torch.tensor([[0.5, 0.5]]),
        action=torch.tensor([[0]]),
        advantage=torch.tensor([2.0]),
        weight=torch.tensor([0.5]),
        eta=torch.tensor(0.1),
        interpolation=0.2,
    )
    entropy, cross = -0.25 * log(0.25) - 0.75 * log(0.75), -0.5 * log(0.25 * 0.75)
    assert loss.item() == pytest.approx(0.8 * 0.5 * (-2 * log(0.25) - 0.1 * entropy) + 0.2 * cross)
    assert effective_sample_size(torch.tensor([1.0, 1.0, 0.0, 2.0])).item() == pytest.approx(16 / 6)
