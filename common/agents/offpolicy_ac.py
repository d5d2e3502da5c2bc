"""An off-policy actor-critic, after Kyunghyun Cho's: it learns from replayed steps of stale
policies, in rounds that first train the critic and then the policy.
"""

from collections.abc import Callable

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from apex_mesh.common.base.settings import Config, Share
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.heads import Logits
from apex_mesh.common.nn.networks import FeedForward
from apex_mesh.common.nn.optimizer import Optimizer
from apex_mesh.common.nn.targets import copy_weights, frozen_copy
from apex_mesh.common.protocol.layout import Column, Columns, Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.actor_critic import CriticSettings, masked_log_softmax, sample_actions
from apex_mesh.common.rl.agent import Agent, Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.policy_losses import (
    effective_sample_size,
    entropy,
    interpolated_policy_loss,
    truncated_importance_weight,
)
from apex_mesh.common.rl.transitions import ReturnSettings, transitions
from apex_mesh.common.rl.value_losses import td_error
from apex_mesh.common.rl.windows import push_frame
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec

FIT_EVERY = 32
"""The updates between two looks at the inputs' scale, since a look can cost more than an update."""


class OffPolicyAcSettings(CriticSettings, ReturnSettings):
    gamma: Share = 0.95
    """The discount per step."""
    n_step: PositiveInt = 1
    """The n of n-step returns. Only the first has an importance weight."""
    n_value: PositiveInt = 50
    """Updates of the critic in a round."""
    n_policy: PositiveInt = 50
    """Updates of the policy in a round."""
    accumulate: PositiveInt = 1
    """Batches whose gradients are averaged into one update. The replay ratio counts one."""
    importance_weights: bool = True
    """Weigh each step by rho = min(1, pi / mu), where mu is the chance that the actor gave it."""
    critic_aware: bool = True
    """Weigh the policy's loss by exp(-A^2), to trust the critic less where it is surprised."""
    interpolation: Share = 0.5
    """The weight, lambda, of the cross-entropy to the last round's policy. 0 turns it off."""
    entropy_bonus: NonNegativeFloat = 0.01
    """The weight of the policy's entropy in its loss, eta."""
    decay: NonNegativeFloat = 0.001
    """Learning rates and eta fall as `1 / (1 + round * decay)`."""


class CategoricalPolicy(nn.Module):
    """Frame stacks to the log-probabilities of the actions."""

    def __init__(self, task: TaskSpec, config: Config[OffPolicyAcSettings]) -> None:
        super().__init__()
        self.torso = Torso(task, config.network)
        self.logits = Logits(task, [self.torso.width, *config.network.streams])

    def forward(self, frames: Tensor, legal: Tensor | None) -> Tensor:
        return masked_log_softmax(self.logits(self.torso(frames)), legal)


class OffPolicyAc(Agent[OffPolicyAcSettings]):
    Settings = OffPolicyAcSettings
    picks_frames = compiles = True
    policy: CategoricalPolicy
    decayed: Tensor

    def __init__(self, config: Config[OffPolicyAcSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        self.window = Window(history=config.network.frames - 1, lookahead=self.settings.n_step)
        self.batches = self.settings.accumulate
        self.policy = CategoricalPolicy(self.task, config)

    def window_columns(self) -> Columns:
        return {"mu": Column(dtype="float32")}

    @torch.inference_mode()
    def act(self, step: Arrays, state: Array, context: Context) -> Decision:
        stack = push_frame(state, step)
        probs = self.policy(self.tensor(stack), self.legal(step)).exp().numpy(force=True)
        action = sample_actions(probs, context)
        return Decision(action, stack, {"mu": probs[np.arange(len(action)), action]})

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(seen["frames"], None), memory

    def prepare(self, segment: Arrays) -> Arrays:
        return {"mu": segment["mu"][:, self.window.lead : -self.window.lookahead]}

    def start_learning(self) -> None:
        self.critic = FeedForward(self.task, self.config.network, outputs=1).to(self.device)
        self.old_policy, self.old_critic = frozen_copy(self.policy), frozen_copy(self.critic)
        self.optimizer = Optimizer(self.policy.parameters(), self.config.optimizer)
        critic_settings = self.settings.for_critic(self.config.optimizer)
        self.critic_optimizer = Optimizer(self.critic.parameters(), critic_settings)
        self.register_buffer("decayed", torch.ones((), device=self.device))

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        batch = transitions(rows, self.window, self.settings) | windows
        batch.pop("end_legal", None)
        return batch | ({"legal": rows[MASK][:, self.window.lead]} if MASK in rows else {})

    def before_update(self, batch: Tensors, updates: int) -> None:
        settings = self.settings
        rounds, place = divmod(updates, settings.n_value + settings.n_policy)
        self.phase = "critic" if place < settings.n_value else "policy"
        if place == 0:  # a network's old copy is taken once its phase is over
            self.decayed.fill_(1 / (1 + rounds * settings.decay))
            if updates % FIT_EVERY < settings.n_value + settings.n_policy:
                self.critic.torso.fit(batch["frames"])
                self.policy.torso.fit(batch["frames"])
            copy_weights(self.policy, into=self.old_policy)
        elif place == settings.n_value:
            copy_weights(self.critic, into=self.old_critic)

    def learn(self, batch: Tensors) -> UpdateResult:
        if self.phase == "critic":
            return self._update(self.critic_optimizer, self._critic_loss, batch)
        return self._update(self.optimizer, self._policy_loss, batch)

    def _update(
        self,
        optimizer: Optimizer,
        loss_of: Callable[[Tensors], tuple[Tensor, UpdateResult]],
        batch: Tensors,
    ) -> UpdateResult:
        gradients, results = [], []
        for parts in zip(*(tensor.chunk(self.batches) for tensor in batch.values()), strict=True):
            loss, result = loss_of(dict(zip(batch, parts, strict=True)))
            gradients.append(optimizer.gradient(loss))
            results.append(result)
        metrics = optimizer.descend(torch.stack(gradients).mean(0), self.decayed)
        prefix = "critic_" if optimizer is self.critic_optimizer else ""
        metrics = {prefix + name: value for name, value in metrics.items()}
        return UpdateResult(
            results[0].metrics | metrics, torch.cat([one.priorities for one in results])
        )

    def _critic_loss(self, batch: Tensors) -> tuple[Tensor, UpdateResult]:
        with torch.no_grad():
            rho = self._rho(self.policy(batch["frames"], batch.get("legal")), batch)
            end_value = self.old_critic(batch["end_frames"])
        value = self.critic(batch["frames"])
        error = _td_error(batch, value, end_value)
        loss = (batch["weights"] * rho * error.square()).mean()
        metrics = {"value_loss": loss.detach(), "value": value.detach().mean()}
        return loss, UpdateResult(metrics, error.detach().abs())

    def _policy_loss(self, batch: Tensors) -> tuple[Tensor, UpdateResult]:
        frames, legal = batch["frames"], batch.get("legal")
        log_pi = self.policy(frames, legal)
        with torch.no_grad():
            advantage = _td_error(batch, self.critic(frames), self.critic(batch["end_frames"]))
            rho, old_pi = self._rho(log_pi, batch), self.old_policy(frames, legal).exp()
            weight = rho * (-advantage.square()).exp() if self.settings.critic_aware else rho
        per_step = interpolated_policy_loss(
            log_probs=log_pi,
            old_probs=old_pi,
            action=batch["action"],
            advantage=advantage,
            weight=weight,
            eta=self.settings.entropy_bonus * self.decayed,
            interpolation=self.settings.interpolation,
        )
        loss = (batch["weights"] * per_step).mean()
        metrics = {
            "loss": loss.detach(),
            "entropy": entropy(log_pi.detach()).mean(),
            "effective_sample_size": effective_sample_size(weight),
        }
        return loss, UpdateResult(metrics, advantage.abs())

    def _rho(self, log_pi: Tensor, batch: Tensors) -> Tensor:
        if not self.settings.importance_weights:
            return torch.ones_like(batch["mu"])
        pi = log_pi.gather(1, batch["action"])[:, 0].exp()
        return truncated_importance_weight(prob=pi, behaviour_prob=batch["mu"])


def _td_error(batch: Tensors, value: Tensor, end_value: Tensor) -> Tensor:
    reward, discount = batch["reward"], batch["discount"]
    return td_error(value=value, reward=reward, discount=discount, end_value=end_value)[:, 0]
