"""Ensemble RLSVI (Osband et al. 2018, 2019): deep exploration by randomised value functions.

Each member of an ensemble adds a frozen random prior to its values, and fits rewards that carry
noise of its own. Members so disagree where data is scarce, and following one for a whole episode
leads far into the unknown, where dithering would not.
"""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import Config, NetworkSettings
from apex_mesh.common.nn.convolutions import Convolutions
from apex_mesh.common.nn.encoders import image_scaling
from apex_mesh.common.nn.ensemble import StackedLayers
from apex_mesh.common.nn.precision import as_float
from apex_mesh.common.nn.standardize import Standardize
from apex_mesh.common.protocol.layout import Column, Columns, Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.q_learning import QAgent
from apex_mesh.common.rl.transitions import ValueSettings, transitions
from apex_mesh.common.rl.value_losses import max_q_value, td_error
from apex_mesh.common.rl.windows import push_frame
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec


class RlsviSettings(ValueSettings):
    n_step: PositiveInt = 1
    """The n of n-step returns."""
    members: PositiveInt = 10
    """Networks in the ensemble. Each takes its own batch of `replay.batch_size`."""
    prior_variance: NonNegativeFloat = 1.0
    """The prior's variance, whose root scales each member's frozen network. 0 turns priors off."""
    noise_variance: NonNegativeFloat = 0.0
    """The variance of each member's reward noise, drawn once per transition."""


class Ensemble(nn.Module):
    def __init__(self, task: TaskSpec, settings: NetworkSettings, members: int) -> None:
        super().__init__()
        shape, inputs = task.observation.shape, settings.frames * task.observation.size
        self.front = Convolutions(shape, settings, members) if settings.convolutions else None
        inputs = self.front.width if self.front else inputs
        self.layers = StackedLayers(inputs, settings, task.actions.count, members)

    def forward(self, frames: Tensor) -> Tensor:
        """[members, batch, frames, ...] to [members, batch, actions]."""
        if self.front:
            side_by_side = self.front(frames.transpose(0, 1).flatten(1, 2))
            frames = side_by_side.unflatten(1, (len(frames), -1)).transpose(0, 1)
        q: Tensor = self.layers(frames.flatten(2))
        return q


class RandomizedQ(nn.Module):
    """Q_k = f_k + sqrt(prior variance) g_k, with g_k frozen."""

    def __init__(self, task: TaskSpec, config: Config[RlsviSettings]) -> None:
        super().__init__()
        network, settings = config.network, config.agent
        if network.custom:
            raise ConfigError("rlsvi runs its members as one network, so it has no network.custom.")
        self.front = image_scaling(task, network)
        if network.standardize and not network.convolutions:
            self.front = Standardize(network.frames * task.observation.size)
        self.fitted = Ensemble(task, network, settings.members)
        self.priors = Ensemble(task, network, settings.members).requires_grad_(False)
        self.prior_scale = settings.prior_variance**0.5

    def forward(self, frames: Tensor) -> Tensor:
        """[members, batch, frames, ...] to [members, batch, actions]."""
        if self.front is not None:
            frames = self.front(frames.flatten(0, 1)).view(frames.shape)
        elif self.fitted.front is None:
            frames = as_float(frames)
        q: Tensor = self.fitted(frames)
        return q + self.prior_scale * self.priors(frames) if self.prior_scale else q


class State(NamedTuple):
    stack: Array
    member: Array


class Rlsvi(QAgent[RlsviSettings]):
    Settings = RlsviSettings
    reads_parts = False
    policy: RandomizedQ

    def __init__(self, config: Config[RlsviSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        self.window = Window(history=config.network.frames - 1, lookahead=self.settings.n_step)
        self.batches = self.members = self.settings.members
        self.policy = RandomizedQ(task, config)

    def window_columns(self) -> Columns:
        """Standard normal draws, so that a resumed run may change their variance."""
        return {"noise": Column(dtype="float32", shape=(self.members,))}

    def initial_state(self, envs: int) -> State:
        return State(super().initial_state(envs), np.zeros(envs, np.int64))

    @torch.inference_mode()
    def act(self, step: Arrays, state: State, context: Context) -> Decision:
        stack, envs = push_frame(state.stack, step), len(state.member)
        frames = self.tensor(stack).expand(self.members, *stack.shape)
        all_q = self.policy(frames).numpy(force=True)
        member = np.where(
            step["first"], context.rng.integers(self.members, size=envs), state.member
        )
        q = all_q.mean(0) if context.exploration is None else all_q[member, np.arange(envs)]
        q = np.where(step.get(MASK, True), q, -np.inf)
        tie_breaks = context.rng.random(q.shape) * (q == q.max(1, keepdims=True))
        return Decision(tie_breaks.argmax(1), State(stack, member), {})

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(torch.stack([seen["frames"]] * self.members)).mean(0), memory

    def prepare(self, segment: Arrays) -> Arrays:
        shape = len(segment["last"]), self.config.actor.segment, self.members
        return {"noise": torch.randn(shape).numpy()}

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        batch, noise = transitions(rows, self.window, self.settings), windows["noise"]
        owner = np.arange(self.members).repeat(len(noise) // self.members)
        own_noise = np.take_along_axis(noise, owner[:, None], axis=1)
        return batch | {"reward": batch["reward"] + self.settings.noise_variance**0.5 * own_noise}

    def fit_scaling(self, batch: Tensors) -> None:
        if self.policy.front is not None:
            self.policy.front.fit(batch["frames"])

    def learn(self, batch: Tensors) -> UpdateResult:
        batch = {name: part.unflatten(0, (self.members, -1)) for name, part in batch.items()}
        with torch.no_grad():
            end_value = max_q_value(self.target(batch["end_frames"]), batch.get("end_legal"))
        q = self.policy(batch["frames"]).gather(2, batch["action"])
        error = td_error(
            value=q, reward=batch["reward"], discount=batch["discount"], end_value=end_value
        )[..., 0]
        loss = (batch["weights"] * error.square()).mean()
        metrics = {"loss": loss.detach(), "q": q.detach().mean(), **self.optimizer.step(loss)}
        return UpdateResult(metrics, error.detach().abs().flatten())
