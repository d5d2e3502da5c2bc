"""Ape-X (Horgan et al. 2018): n-step double Q-learning, with a dueling network.

Each env of the fleet explores with an epsilon of its own, and actors give their experience its
first priority from the Q values that they acted on.
"""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch.nn.functional import huber_loss

from apex_mesh.common.agents.interface import Agent, Context, Decision, Lesson, Tensors
from apex_mesh.common.agents.networks import DuelingQ, copy_weights, frozen_copy
from apex_mesh.common.agents.optimizer import Optimizer
from apex_mesh.common.agents.q_learning import best_legal, double_q_value, epsilon_greedy
from apex_mesh.common.agents.windows import (
    Returns,
    n_step_returns,
    push_frame,
    rows_at,
    stack_frames,
)
from apex_mesh.common.config import AgentSettings, Config, Share
from apex_mesh.common.envs.task import MASK, Task
from apex_mesh.common.layout import Window
from apex_mesh.common.wire import Array, Arrays


class ApexSettings(AgentSettings):
    gamma: Share = 0.99
    """The discount per step."""
    n_step: PositiveInt = 3
    """Steps of real reward in each target."""
    target_every: PositiveInt = 50
    """Updates between two copies to the target network."""
    reward_scale: PositiveFloat = 1.0
    """Multiplies rewards for learning. Reported returns are never scaled or clipped."""
    reward_clip: NonNegativeFloat = 0.0
    """Clips scaled rewards to plus or minus this. 0 leaves them whole."""
    epsilon: Share = 0.4
    """The chance of a random action in the env that explores most."""
    epsilon_spread: NonNegativeFloat = 7.0
    """Env i of N in the fleet explores with `epsilon ^ (1 + epsilon_spread * i / (N - 1))`."""


class Apex(Agent[ApexSettings]):
    Settings = ApexSettings
    policy: DuelingQ

    def __init__(self, config: Config[ApexSettings], task: Task) -> None:
        super().__init__(config, task)
        self.frames = config.network.frames
        self.window = Window(history=self.frames - 1, lookahead=self.settings.n_step)
        self.policy = DuelingQ(task, config.network)

    def exploration(self, ladder: Array) -> Array:
        return self.settings.epsilon ** (1 + self.settings.epsilon_spread * ladder)

    def initial_state(self, envs: int) -> Array:
        return self.task.observation.zeros(envs, self.frames)

    @torch.inference_mode()
    def act(self, step: Arrays, state: Array, context: Context) -> Decision:
        stack = push_frame(state, step)
        q = self.policy(self.tensor(stack)).numpy(force=True)
        return Decision(epsilon_greedy(q, step.get(MASK), context), stack, {"q": q})

    def prepare(self, segment: Arrays) -> Arrays:
        q, returns = segment["q"], self._returns(segment)
        best, taken = (
            np.take_along_axis(q, action[..., None], axis=2)[..., 0]
            for action in (best_legal(q, segment.get(MASK)), segment["action"])
        )
        target = returns.reward + returns.discount * rows_at(best, returns.end)
        return {"priority": abs(target - taken[:, self.window.lead : -self.window.lookahead])}

    def start_learning(self) -> None:
        self.target = frozen_copy(self.policy)
        self.optimizer = Optimizer(self.policy.parameters(), self.config.optimizer)

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        returns = self._returns(rows)
        now = np.full_like(returns.end, self.window.lead)
        batch = {
            "frames": stack_frames(rows, now, self.frames),
            "action": rows_at(rows["action"], now).astype(np.int64),
            "reward": returns.reward,
            "discount": returns.discount,
            "end_frames": stack_frames(rows, returns.end, self.frames),
        }
        if MASK in rows:
            batch["end_legal"] = rows_at(rows[MASK], returns.end)[:, 0]
        return batch

    def before_update(self, batch: Tensors, updates: int) -> None:
        if updates % self.settings.target_every == 0:
            self.policy.torso.fit(batch["frames"])
            copy_weights(self.policy, into=self.target)

    def learn(self, batch: Tensors) -> Lesson:
        with torch.no_grad():
            end_value = double_q_value(
                choosing_q=self.policy(batch["end_frames"]),
                valuing_q=self.target(batch["end_frames"]),
                legal=batch.get("end_legal"),
            )
            target = batch["reward"] + batch["discount"] * end_value  # [batch, 1]
        q = self.policy(batch["frames"]).gather(1, batch["action"])
        loss = (batch["weights"][:, None] * huber_loss(q, target, reduction="none")).mean()
        metrics = self.optimizer.step(loss)
        q = q.detach()
        return Lesson({"loss": loss.detach(), "q": q.mean(), **metrics}, (target - q).abs()[:, 0])

    def _returns(self, rows: Arrays) -> Returns:
        settings = self.settings
        reward = rows["reward"] * settings.reward_scale
        if settings.reward_clip:
            reward = reward.clip(-settings.reward_clip, settings.reward_clip)
        return n_step_returns(reward, rows, self.window.lead, settings.n_step, settings.gamma)
