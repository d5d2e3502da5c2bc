"""The settings and the maths that value-based agents share."""

from typing import Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from apex_mesh.common.base.settings import Section, Share
from apex_mesh.common.envs.task import MASK
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Context
from apex_mesh.common.rl.transitions import ValueSettings
from apex_mesh.common.rl.windows import Returns, rows_at


class LadderSettings(Section):
    epsilon: Share = 0.4
    """The chance of a random action in the env that explores most."""
    epsilon_spread: NonNegativeFloat = 7.0
    """Env i of N in the fleet explores with `epsilon ^ (1 + epsilon_spread * i / (N - 1))`."""

    def epsilons(self, ladder: Array) -> Array:
        return self.epsilon ** (1 + self.epsilon_spread * ladder)


class SequenceSettings(ValueSettings):
    memory: PositiveInt = 64
    """The width of the recurrent state."""
    sequence: PositiveInt = 24
    """Steps that one sample learns from."""
    stride: PositiveInt = 12
    """Steps between the starts of two sequences."""
    burn_in: NonNegativeInt = 4
    """Steps before each sequence that only warm up the recurrent state."""
    priority_max_share: Share = 0.9
    """A priority is this share of the sequence's largest error, and the rest of its mean."""

    @model_validator(mode="after")
    def _no_step_is_skipped(self) -> Self:
        if self.stride > self.sequence:
            raise ValueError(f"stride ({self.stride}) must not exceed sequence ({self.sequence})")
        return self

    def window(self, history: int) -> Window:
        return Window(
            history=history,
            burn_in=self.burn_in,
            steps=self.sequence,
            lookahead=self.n_step,
            stride=self.stride,
        )


def best_legal(q: Array, legal: Array | None) -> Array:
    """The index of the highest legal value along the last axis."""
    actions: Array = (q if legal is None else np.where(legal, q, -np.inf)).argmax(axis=-1)
    return actions


def epsilon_greedy(q: Array, legal: Array | None, context: Context) -> Array:
    """From [envs, ..., actions]: a uniform legal action with chance epsilon, and else the best."""
    if context.exploration is not None:
        draws = context.rng.random((*q.shape[:-1], 1 + q.shape[-1]))
        epsilon = context.exploration.reshape(-1, *[1] * (q.ndim - 1))
        q = np.where(draws[..., :1] < epsilon, draws[..., 1:], q)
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


def sequence_priority(*, error: Tensor, valid: Tensor, max_share: float) -> Tensor:
    """A mix of the largest and the mean |error| of the valid steps, over the last axis."""
    size = error.abs() * valid
    return torch.lerp(size.sum(-1) / valid.sum(-1).clamp(min=1), size.amax(-1), max_share)
