"""What the Q-learning agents share: settings, epsilon-greedy acting and a target network."""

from typing import Self, TypeVar, cast

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from apex_mesh.common.base.settings import Section, Share
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.optimizer import Optimizer
from apex_mesh.common.nn.targets import copy_weights, frozen_copy
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent, Context, Tensors
from apex_mesh.common.rl.transitions import ValueSettings, transitions
from apex_mesh.common.rl.windows import Returns, rows_at
from apex_mesh.common.spaces.masks import MASK


class LadderSettings(Section):
    epsilon: Share = 0.4
    """The largest epsilon of any env."""
    epsilon_spread: NonNegativeFloat = 7.0
    """Env i of all actors' N explores with `epsilon ^ (1 + epsilon_spread * i / (N - 1))`."""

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


def acted_values(segment: Arrays, returns: Returns, lead: int) -> tuple[Array, Array, Array]:
    """From the `q` that an actor acted on: that of each action, of the best, and of the end row."""
    q, steps = segment["q"], returns.end.shape[1]
    best, taken = (
        np.take_along_axis(q, action[..., None], axis=2)[..., 0]
        for action in (best_legal(q, segment.get(MASK)), segment["action"])
    )
    own = slice(lead, lead + steps)
    return taken[:, own], best[:, own], rows_at(best, returns.end)


ValueSettingsT = TypeVar("ValueSettingsT", bound=ValueSettings)


class QAgent(Agent[ValueSettingsT]):
    """An agent with one optimiser, and a `target` that copies its `policy` on a schedule."""

    picks_frames = takes_demonstrations = True

    def start_learning(self) -> None:
        self.target = frozen_copy(self.policy.train())
        self.optimizer = Optimizer(self.policy.parameters(), self.config.optimizer)

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        return transitions(rows, self.window, self.settings)

    def before_update(self, batch: Tensors, updates: int) -> None:
        if updates % self.settings.target_every == 0:
            self.fit_scaling(batch)  # only now, so that both networks scale their inputs alike
            copy_weights(self.policy, into=self.target)

    def fit_scaling(self, batch: Tensors) -> None:
        cast(Torso, self.policy.torso).fit(batch["frames"])
