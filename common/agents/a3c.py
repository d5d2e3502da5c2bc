"""A3C (Mnih et al. 2016): actors compute the gradients of an actor-critic, and the learner applies
them. There is no replay.
"""

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from apex_mesh.common.base.settings import Config
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.heads import Logits, stream
from apex_mesh.common.nn.optimizer import Optimizer, flat_gradient, trainable
from apex_mesh.common.protocol.layout import Column, Columns, Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.actor_critic import masked_log_softmax, sample_actions
from apex_mesh.common.rl.agent import Agent, Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.policy_losses import entropy, policy_gradient_loss
from apex_mesh.common.rl.transitions import RewardSettings
from apex_mesh.common.rl.windows import discounted_returns, push_frame, rows_at, stack_times
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec

METRICS = "loss", "value_loss", "entropy", "value"


class A3cSettings(RewardSettings):
    entropy_bonus: NonNegativeFloat = 0.0
    """The weight of the policy's entropy in the loss."""
    value_weight: NonNegativeFloat = 1.0
    """The weight of the critic's squared error in the loss."""


class ActorCritic(nn.Module):
    def __init__(self, task: TaskSpec, config: Config[A3cSettings]) -> None:
        super().__init__()
        self.torso = Torso(task, config.network)
        widths = [self.torso.width, *config.network.streams]
        self.logits, self.value = Logits(task, widths), stream(widths, 1)
        with torch.no_grad():  # a policy that starts near uniform settles less often on a poor one
            for parameter in [*self.logits.parameters()][-2:]:
                parameter.mul_(0.01)

    def forward(self, frames: Tensor, legal: Tensor | None) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities [batch, actions], and the value [batch]."""
        features = self.torso(frames)
        return masked_log_softmax(self.logits(features), legal), self.value(features)[:, 0]


class A3c(Agent[A3cSettings]):
    Settings = A3cSettings
    policy: ActorCritic

    def __init__(self, config: Config[A3cSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        self.window = Window(history=config.network.frames - 1)
        self.policy = ActorCritic(self.task, config)
        self._scales_inputs = self.policy.torso.scaling is not None

    def gradient_columns(self) -> Columns:
        size = sum(weight.numel() for weight in trainable(self.policy.parameters()))
        columns = {"metrics": Column(dtype="float32", shape=(len(METRICS),))}
        if self._scales_inputs:  # the learner sees no other observations to fit the scaling to
            view, counts = self.task.view, (self.seats, self.config.network.frames)
            columns["inputs"] = Column(dtype=view.dtype, shape=(*counts, *view.shape))
        return columns | {"gradient": Column(dtype="float32", shape=(size,))}

    @torch.inference_mode()
    def act(self, step: Arrays, state: Array, context: Context) -> Decision:
        stack = push_frame(state, step)
        log_probs, value = self.policy(self.tensor(stack), self.legal(step))
        action = sample_actions(log_probs.exp().numpy(force=True), context)
        return Decision(action, stack, {"value": value.numpy(force=True)})

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(seen["frames"], None)[0], memory

    def prepare(self, segment: Arrays) -> Arrays:
        settings, lead = self.settings, self.window.lead
        rows = {name: column[:, lead:] for name, column in segment.items()}
        returns = discounted_returns(
            reward=settings.shaped(rows["reward"]),
            value=rows["value"],
            last=rows["last"],
            terminal=rows["terminal"],
            gamma=settings.gamma,
        )
        times = np.broadcast_to(lead + np.arange(returns.shape[1]), returns.shape)
        stacks = stack_times(segment["first"], times, self.config.network.frames)
        envs, steps = np.nonzero(~rows["last"][:, :-1])  # a last row starts no transition
        frames = segment["obs"][envs[:, None], stacks[envs, steps]]
        legal = self.tensor(rows[MASK][envs, steps]) if MASK in rows else None

        log_probs, value = self.policy(self.tensor(frames), legal)
        action = self.tensor(rows["action"][envs, steps, None])
        advantage = self.tensor(returns[envs, steps]) - value
        value_loss = advantage.square()
        policy_loss = policy_gradient_loss(
            log_prob=log_probs.gather(1, action.long())[:, 0], advantage=advantage
        )
        spread = entropy(log_probs if settings.entropy_bonus else log_probs.detach())
        loss = settings.value_weight * value_loss + policy_loss - settings.entropy_bonus * spread
        means = torch.stack([loss, value_loss, spread, value]).sum(1) / max(1, len(envs))
        gradient = flat_gradient(means[0], trainable(self.policy.parameters()))
        gradients = {"metrics": means.numpy(force=True)}
        if self._scales_inputs:
            gradients["inputs"] = rows_at(segment["obs"], stacks[:, -1])
        return gradients | {"gradient": gradient.numpy(force=True)}

    def start_learning(self) -> None:
        self.optimizer = Optimizer(self.policy.parameters(), self.config.optimizer)

    def before_update(self, batch: Tensors, updates: int) -> None:
        if self._scales_inputs:
            self.policy.torso.fit(batch["inputs"])

    def learn(self, batch: Tensors) -> UpdateResult:
        metrics = dict(zip(METRICS, batch["metrics"], strict=True))
        return UpdateResult(metrics | self.optimizer.descend(batch["gradient"]), batch["weights"])
