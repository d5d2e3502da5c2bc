"""The maths of value-based agents, as pure functions."""

import numpy as np
import torch
from torch import Tensor

from apex_mesh.common.agents.interface import Context
from apex_mesh.common.wire import Array


def best_legal(q: Array, legal: Array | None) -> Array:
    """The index of the highest legal value along the last axis."""
    actions: Array = (q if legal is None else np.where(legal, q, -np.inf)).argmax(axis=-1)
    return actions


def epsilon_greedy(q: Array, legal: Array | None, context: Context) -> Array:
    """For each env, a uniform legal action with probability epsilon, and else the best legal."""
    if context.exploration is not None:
        draws = context.rng.random((len(q), 1 + q.shape[1]))
        q = np.where(draws[:, :1] < context.exploration[:, None], draws[:, 1:], q)
    return best_legal(q, legal)


def double_q_value(*, choosing_q: Tensor, valuing_q: Tensor, legal: Tensor | None) -> Tensor:
    """valuing_q(a*), with a* the legal action of the highest choosing_q.

    From [..., actions] to [..., 1].
    """
    if legal is not None:
        choosing_q = torch.where(legal, choosing_q, -torch.inf)
    return valuing_q.gather(-1, choosing_q.argmax(-1, keepdim=True))
