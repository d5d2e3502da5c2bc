import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from apex_mesh.common.rl.distributions import gumbel, log_softmax_by_part, squashed_gaussian


def test_the_squashed_gaussian_has_the_density_that_torch_gives_it():
    torch.manual_seed(0)
    mean, log_std, noise = torch.randn(3, 50, 4, dtype=torch.float64) / 2
    action, surprise = squashed_gaussian(mean=mean, log_std=log_std, noise=noise)
    oracle = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(surprise, -oracle.log_prob(action).sum(1))


def test_a_saturated_action_keeps_a_gradient_that_pulls_it_back():
    mean, zeros = torch.tensor([[-200.0, 200]], requires_grad=True), torch.zeros(1, 2)
    squashed_gaussian(mean=mean, log_std=zeros, noise=zeros)[1].backward()
    assert mean.grad.tolist() == [[2, -2]]


def test_each_part_has_a_softmax_of_its_own_over_the_legal_choices():
    torch.manual_seed(0)
    sizes = [3, 1, 6]
    logits, legal = (torch.randn(40, 10) * 50).requires_grad_(), torch.rand(40, 10) < 0.7
    part_of = torch.arange(3).repeat_interleave(torch.tensor(sizes))
    got = log_softmax_by_part(logits=logits, legal=legal, part_of=part_of, parts=3).exp()
    oracle = torch.cat([part.softmax(1) for part in logits.where(legal, -1e9).split(sizes, 1)], 1)
    torch.testing.assert_close(got, oracle)
    slopes = (torch.autograd.grad((p * torch.arange(10)).sum(), logits) for p in (got, oracle))
    torch.testing.assert_close(*slopes)


def test_gumbel_noise_draws_from_the_softmax():
    torch.manual_seed(0)
    logits = torch.tensor([0.0, 1, 2.5])
    draws = (logits + gumbel(torch.randn(40_000, 3))).argmax(1)
    torch.testing.assert_close(draws.bincount() / 40_000, logits.softmax(0), atol=0.01, rtol=0)
