"""Losses of policies. Each is pure, and returns one number for each sample."""

import torch
from torch import Tensor

from apex_mesh.common.rl.shapes import require_same_shape
from apex_mesh.common.rl.value_losses import cross_entropy

SMALLEST_PROB, MOST_WEIGHT, MOST_LOG_RATIO = 1e-30, 3.0, 10.0


def entropy(log_probs: Tensor) -> Tensor:
    """H = -sum over a of pi(a) log pi(a), over the last axis."""
    return -(log_probs.exp() * log_probs).sum(-1)


def policy_gradient_loss(*, log_prob: Tensor, advantage: Tensor) -> Tensor:
    """-log pi(a) * stop(advantage), for the action a that was taken."""
    require_same_shape(log_prob=log_prob, advantage=advantage)
    return -log_prob * advantage.detach()


def clipped_surrogate_loss(
    *,
    log_prob: Tensor,
    proximal_log_prob: Tensor,
    behaviour_log_prob: Tensor,
    advantage: Tensor,
    clip: float,
) -> Tensor:
    """-w min(r A, clip(r, 1 - clip, 1 + clip) A), for r = pi / pi_proximal.

    w = pi_proximal / pi_behaviour, cut off at `MOST_WEIGHT` (Hilton et al. 2022).
    """
    require_same_shape(log_prob=log_prob, proximal=proximal_log_prob, advantage=advantage)
    ratio = (log_prob - proximal_log_prob).clamp(max=MOST_LOG_RATIO).exp()
    weighted = (proximal_log_prob - behaviour_log_prob).exp().clamp(max=MOST_WEIGHT) * -advantage
    return torch.maximum(ratio * weighted, ratio.clamp(1 - clip, 1 + clip) * weighted)


def interpolated_policy_loss(
    *,
    log_probs: Tensor,
    old_probs: Tensor,
    action: Tensor,
    advantage: Tensor,
    weight: Tensor,
    eta: Tensor,
    interpolation: float,
) -> Tensor:
    """(1 - lambda) weight (-A log pi(a) - eta H) + lambda CE(pi_old, pi).

    `log_probs` and `old_probs` are [batch, actions], `action` is [batch, 1], and the rest [batch].
    """
    require_same_shape(advantage=advantage, weight=weight)
    own = policy_gradient_loss(log_prob=log_probs.gather(1, action)[:, 0], advantage=advantage)
    anchor = cross_entropy(target=old_probs, log_probs=log_probs)
    return torch.lerp(weight * (own - eta * entropy(log_probs)), anchor, interpolation)


def deterministic_policy_loss(*, q: Tensor, raw_action: Tensor, saturation_cost: float) -> Tensor:
    """saturation_cost * mean(u^2) - Q(s, tanh(u)), from `q` [batch] and u [batch, actions]."""
    require_same_shape(q=q, raw_action=raw_action[:, 0])
    return saturation_cost * raw_action.square().mean(1) - q


def truncated_importance_weight(*, prob: Tensor, behaviour_prob: Tensor) -> Tensor:
    """rho = min(1, pi(a) / mu(a))."""
    require_same_shape(prob=prob, behaviour_prob=behaviour_prob)
    return (prob / behaviour_prob.clamp(min=SMALLEST_PROB)).clamp_(max=1)


def effective_sample_size(weights: Tensor) -> Tensor:
    """(sum of w)^2 / sum of w^2."""
    return weights.sum().square() / weights.square().sum().clamp(min=SMALLEST_PROB)
