"""Losses of value functions. Each is pure, and returns one number for each sample.

`reward` is the n-step return R, `discount` is gamma^n or 0 after a terminal, and `end` names what
belongs to the state that the target bootstraps from. No gradient flows into a target.
"""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from apex_mesh.common.rl.shapes import require_same_shape


def greedy_action(q: Tensor, legal: Tensor | None) -> Tensor:
    """The index of the highest legal value, from [..., actions] to [..., 1]."""
    return (q if legal is None else torch.where(legal, q, -torch.inf)).argmax(-1, keepdim=True)


def max_q_value(q: Tensor, legal: Tensor | None) -> Tensor:
    """The highest legal value, from [..., actions] to [..., 1]."""
    return q.gather(-1, greedy_action(q, legal))


def double_q_value(*, choosing_q: Tensor, valuing_q: Tensor, legal: Tensor | None) -> Tensor:
    """valuing_q(a*), with a* the legal action of the highest choosing_q.

    From [..., actions] to [..., 1].
    """
    require_same_shape(choosing_q=choosing_q, valuing_q=valuing_q)
    return valuing_q.gather(-1, greedy_action(choosing_q, legal))


def td_error(*, value: Tensor, reward: Tensor, discount: Tensor, end_value: Tensor) -> Tensor:
    """R + discount * stop(end_value) - value. All have one shape."""
    require_same_shape(value=value, reward=reward, discount=discount, end_value=end_value)
    return torch.addcmul(reward, discount, end_value.detach()) - value


def action_gap(*, q: Tensor, action: Tensor, legal: Tensor | None) -> Tensor:
    """stop(max over legal a of q(a) - q(action)), from [..., actions] to [..., 1].

    Advantage learning (Bellemare et al. 2016) lowers each target by a share of this. The best
    action stays the best, and the others fall further behind it, out of the reach of noise.
    """
    return max_q_value(q.detach(), legal) - q.detach().gather(-1, action)


def huber(error: Tensor) -> Tensor:
    """error^2 / 2 where |error| < 1, and |error| - 1/2 elsewhere."""
    return huber_loss(error, torch.zeros_like(error), reduction="none")


def clipped_double_q_error(*, q: Tensor, reward: Tensor, discount: Tensor, end_q: Tensor) -> Tensor:
    """R + discount * min over k of stop(end_q_k) - q_k, for each critic k (Fujimoto et al. 2018).

    `q` and `end_q` are [critics, ...], and the others [...].
    """
    require_same_shape(q=q[0], reward=reward, discount=discount, end_q=end_q[0])
    return torch.addcmul(reward, discount, end_q.detach().amin(0)) - q


def squash(x: Tensor, eps: float) -> Tensor:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + eps x, written without the subtraction."""
    return x / ((x.abs() + 1).sqrt() + 1) + eps * x


def unsquash(y: Tensor, eps: float) -> Tensor:
    """The inverse of h. It solves for u = sqrt(|x| + 1) - 1 by the root that does not cancel."""
    b = 1 + 2 * eps
    u = 2 * y / (b + (b * b + 4 * eps * y.abs()).sqrt())
    return u * (u.abs() + 2)


def squashed_td_error(
    *, value: Tensor, reward: Tensor, discount: Tensor, end_value: Tensor, eps: float
) -> Tensor:
    """h(R + discount * h^-1(stop(end_value))) - value, with h as `squash` (Pohlen et al. 2018)."""
    require_same_shape(value=value, reward=reward, discount=discount, end_value=end_value)
    return squash(reward + discount * unsquash(end_value.detach(), eps), eps) - value


def project(*, shifted: Tensor, mass: Tensor, low: float, high: float) -> Tensor:
    """Move `mass` [batch, atoms] from the returns `shifted` onto even atoms from low to high.

    With b a return's position counted in atoms, atom i gets the share max(0, 1 - |b - i|).
    """
    require_same_shape(shifted=shifted, mass=mass)
    top = mass.shape[1] - 1
    position = ((shifted - low) * (top / (high - low))).clamp_(0, top)
    # A NaN must spoil the loss, where it is caught, and not index memory.
    below = position.nan_to_num().clamp_(max=top - 1).long()
    upper_share = mass * (position - below)
    projected = torch.zeros_like(mass).scatter_add_(1, below, mass - upper_share)
    return projected.scatter_add_(1, below + 1, upper_share)


def cross_entropy(*, target: Tensor, log_probs: Tensor) -> Tensor:
    """-sum over i of stop(target_i) * log_probs_i, over the last axis."""
    require_same_shape(target=target, log_probs=log_probs)
    return -(target.detach() * log_probs).sum(-1)


def sequence_priority(*, error: Tensor, valid: Tensor, max_share: float) -> Tensor:
    """max_share * max |error| + (1 - max_share) * mean |error|, over the last axis where valid."""
    require_same_shape(error=error, valid=valid)
    size = error.abs() * valid
    return torch.lerp(size.sum(-1) / valid.sum(-1).clamp(min=1), size.amax(-1), max_share)
