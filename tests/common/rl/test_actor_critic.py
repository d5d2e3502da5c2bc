import numpy as np
import torch

from apex_mesh.common.rl.actor_critic import masked_log_softmax, sample_actions
from apex_mesh.common.rl.agent import Context
from apex_mesh.common.rl.policy_losses import entropy


def test_actions_are_drawn_by_their_chances_and_greedily_in_evaluation():
    chances, rng = (
        np.tile(np.float32([0, 0.2, 0, 0.5, 0.3, 0]), (20_000, 1)),
        np.random.default_rng(0),
    )
    counts = np.bincount(sample_actions(chances, Context(rng, np.zeros(1))), minlength=6)
    np.testing.assert_allclose(counts / 20_000, chances[0], rtol=0.05)
    assert (sample_actions(chances, Context(rng)) == 3).all()


def test_an_illegal_action_has_no_chance_no_entropy_and_no_gradient():
    logits = torch.tensor([[0.0, 1e6, 0.0]], requires_grad=True)
    log_prob = masked_log_softmax(logits, torch.tensor([[True, False, True]]))
    assert log_prob.exp().tolist() == [[0.5, 0, 0.5]]
    torch.testing.assert_close(entropy(log_prob), torch.tensor([2.0]).log())
    (gradient,) = torch.autograd.grad(entropy(log_prob) + log_prob[:, 0], logits)
    torch.testing.assert_close(gradient, torch.tensor([[0.5, 0, -0.5]]))
