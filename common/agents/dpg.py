"""Ape-X DPG (Horgan et al. 2018): a deterministic policy for continuous actions, which climbs a
critic. The twin critics and the smoothed targets are TD3's (Fujimoto et al. 2018).
"""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from apex_mesh.common.base.settings import Config, NetworkSettings
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.ensemble import StackedLayers
from apex_mesh.common.nn.networks import FeedForward
from apex_mesh.common.nn.optimizer import Optimizer
from apex_mesh.common.nn.targets import copy_weights, frozen_copy
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.actor_critic import CriticSettings
from apex_mesh.common.rl.agent import Agent, Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.policy_losses import deterministic_policy_loss
from apex_mesh.common.rl.transitions import ValueSettings, transitions
from apex_mesh.common.rl.value_losses import clipped_double_q_error, huber
from apex_mesh.common.rl.windows import push_frame
from apex_mesh.common.spaces.task import TaskSpec


class DpgSettings(CriticSettings, ValueSettings):
    noise: tuple[NonNegativeFloat, NonNegativeFloat] = (0.6, 0.05)
    """The action noise's deviation in the most and least exploring env. Actions lie in [-1, 1]."""
    target_noise: NonNegativeFloat = 0.2
    """The deviation of the noise on the target's action."""
    target_noise_clip: NonNegativeFloat = 0.5
    """That noise is clipped to plus or minus this."""
    policy_every: PositiveInt = 2
    """The policy learns in one of this many updates, and the critics in all."""
    saturation_cost: NonNegativeFloat = 1e-3
    """The weight of the squared action before its tanh, where the gradient would vanish."""


def smoothed(action: Tensor, *, noise: float, clip: float) -> Tensor:
    return (action + (noise * torch.randn_like(action)).clamp_(-clip, clip)).clamp_(-1, 1)


class TwinQ(nn.Module):
    """Two values [2, batch, 1] of an action. They share only the scaling or the convolutions."""

    def __init__(self, task: TaskSpec, settings: NetworkSettings) -> None:
        super().__init__()
        self.torso = Torso(task, settings.model_copy(update={"hidden": ()}))
        self.twins = StackedLayers(self.torso.width + task.actions.count, settings, 1, members=2)

    def forward(self, frames: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([self.torso(frames), action], dim=1)
        q: Tensor = self.twins(inputs.expand(2, -1, -1))
        return q


class Dpg(Agent[DpgSettings]):
    Settings = DpgSettings
    handles = "Box"
    picks_frames = takes_demonstrations = True
    policy: FeedForward
    """Gives the action before its tanh."""

    def __init__(self, config: Config[DpgSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        self.window = Window(history=config.network.frames - 1, lookahead=self.settings.n_step)
        self.policy = FeedForward(self.task, config.network, task.actions.count)

    def exploration(self, ladder: Array, env_steps: int) -> Array:
        return np.asarray(np.interp(ladder, (0, 1), self.settings.noise))

    @torch.inference_mode()
    def act(self, step: Arrays, state: Array, context: Context) -> Decision:
        stack = push_frame(state, step)
        action = self.policy(self.tensor(stack)).tanh_().numpy(force=True)
        if context.exploration is not None:
            action += context.exploration[:, None] * context.rng.standard_normal(action.shape)
        return Decision(action.clip(-1, 1), stack, {})

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(seen["frames"]).tanh(), memory

    def start_learning(self) -> None:
        self.critic = TwinQ(self.task, self.config.network).to(self.device)
        self.target, self.target_critic = frozen_copy(self.policy), frozen_copy(self.critic)
        self.optimizer = Optimizer(self.policy.parameters(), self.config.optimizer)
        critic_settings = self.settings.for_critic(self.config.optimizer)
        self.critic_optimizer = Optimizer(self.critic.parameters(), critic_settings)

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        return transitions(rows, self.window, self.settings)

    def before_update(self, batch: Tensors, updates: int) -> None:
        self.phase = "critics" if updates % self.settings.policy_every else "critics and policy"
        if updates % self.settings.target_every == 0:
            for network, target in (self.policy, self.target), (self.critic, self.target_critic):
                network.torso.fit(batch["frames"])
                copy_weights(network, into=target)

    def learn(self, batch: Tensors) -> UpdateResult:
        settings, frames, end_frames = self.settings, batch["frames"], batch["end_frames"]
        with torch.no_grad():
            end_action = smoothed(
                self.target(end_frames).tanh(),
                noise=settings.target_noise,
                clip=settings.target_noise_clip,
            )
            end_q = self.target_critic(end_frames, end_action)
        q = self.critic(frames, batch["action"])  # [2, batch, 1]
        error = clipped_double_q_error(
            q=q, reward=batch["reward"], discount=batch["discount"], end_q=end_q
        )[..., 0]
        loss, q = (batch["weights"] * huber(error)).mean(), q.detach()
        metrics = {"loss": loss.detach(), "q": q.mean(), **self.critic_optimizer.step(loss)}
        if self.phase != "critics":
            raw = self.policy(frames)
            losses = deterministic_policy_loss(
                q=self.critic(frames, raw.tanh())[0, :, 0],
                raw_action=raw,
                saturation_cost=settings.saturation_cost,
            )
            metrics["policy_grad_norm"] = self.optimizer.step(losses.mean())["grad_norm"]
        return UpdateResult(metrics, error.detach().abs().mean(0))
