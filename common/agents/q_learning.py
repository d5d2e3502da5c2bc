"""The maths that value-based agents share, as pure functions."""

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from apex_mesh.common.agents.interface import Context
from apex_mesh.common.agents.windows import Returns, rows_at
from apex_mesh.common.config import Section, Share
from apex_mesh.common.envs.task import MASK
from apex_mesh.common.wire import Array, Arrays


class LadderSettings(Section):
    epsilon: Share = 0.4
    """The chance of a random action in the env that explores most."""
    epsilon_spread: NonNegativeFloat = 7.0
    """Env i of N in the fleet explores with `epsilon ^ (1 + epsilon_spread * i / (N - 1))`."""

    def epsilons(self, ladder: Array) -> Array:
        return self.epsilon ** (1 + self.epsilon_spread * ladder)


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


def acted_values(segment: Arrays, returns: Returns, lead: int) -> tuple[Array, Array]:
    """From the `q` that an actor acted on: the value of each action taken, and of its end row."""
    q, steps = segment["q"], returns.end.shape[1]
    best, taken = (
        np.take_along_axis(q, action[..., None], axis=2)[..., 0]
        for action in (best_legal(q, segment.get(MASK)), segment["action"])
    )
    return taken[:, lead : lead + steps], rows_at(best, returns.end)


def greedy_action(q: Tensor, legal: Tensor | None) -> Tensor:
    """`best_legal` on the device, from [..., actions] to [..., 1]."""
    return (q if legal is None else torch.where(legal, q, -torch.inf)).argmax(-1, keepdim=True)


def max_q_value(q: Tensor, legal: Tensor | None) -> Tensor:
    """The highest legal value, from [..., actions] to [..., 1]."""
    return q.gather(-1, greedy_action(q, legal))


def double_q_value(*, choosing_q: Tensor, valuing_q: Tensor, legal: Tensor | None) -> Tensor:
    """valuing_q(a*), with a* the legal action of the highest choosing_q.

    From [..., actions] to [..., 1].
    """
    return valuing_q.gather(-1, greedy_action(choosing_q, legal))
