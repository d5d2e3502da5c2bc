"""The distributions of a stochastic policy over continuous entries and discrete parts."""

from math import log, pi

import torch
from torch import Tensor
from torch.nn.functional import softplus

from apex_mesh.common.rl.actor_critic import ILLEGAL_LOGIT


def squashed_gaussian(*, mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(u) for u = mean + std * noise, and -log p(a), summed over the last axis.

    It takes log(1 - tanh(u)^2) as 2 (log 2 + u - softplus(2 u)), which stays finite at any u.
    """
    raw = torch.addcmul(mean, log_std.exp(), noise)
    fixed = 0.5 * noise.square() + (0.5 * log(2 * pi) + 2 * log(2))
    surprise = torch.add(fixed + log_std, raw - softplus(raw, beta=2) * 2, alpha=2)
    return raw.tanh(), surprise.sum(-1)


def sum_by_part(values: Tensor, part_of: Tensor, parts: int) -> Tensor:
    """From [batch, choices], with the parts' choices end to end, to [batch, parts]."""
    return values.new_zeros(len(values), parts).scatter_add(1, part_of.expand_as(values), values)


def log_softmax_by_part(
    *, logits: Tensor, legal: Tensor | None, part_of: Tensor, parts: int
) -> Tensor:
    """The log-probability of each choice [batch, choices] among the legal ones of its own part."""
    logits = logits if legal is None else logits.where(legal, ILLEGAL_LOGIT)
    index, blank = part_of.expand_as(logits), logits.new_zeros(len(logits), parts)
    top = blank.scatter_reduce_(1, index, logits.detach(), "amax", include_self=False)
    logits = logits - top.gather(1, index)
    return logits - sum_by_part(logits.exp(), part_of, parts).log().gather(1, index)


def gumbel(normal: Tensor) -> Tensor:
    """From standard normal noise. With it, the highest of some logits is a softmax's draw."""
    log_uniform: Tensor = torch.special.log_ndtr(normal)
    return -(-log_uniform).log()
