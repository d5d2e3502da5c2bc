"""Ape-X (Horgan et al. 2018): n-step double Q-learning, with a dueling network.

Each env of the fleet explores with an epsilon of its own, and actors give their experience its
first priority from the Q values that they acted on.
"""

import torch
from torch.nn.functional import huber_loss

from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.task import MASK, TaskSpec
from apex_mesh.common.nn.networks import DuelingQ
from apex_mesh.common.nn.optimizer import Optimizer
from apex_mesh.common.nn.targets import copy_weights, frozen_copy
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent, Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.q_learning import (
    LadderSettings,
    acted_values,
    double_q_value,
    epsilon_greedy,
)
from apex_mesh.common.rl.transitions import ValueSettings, transitions
from apex_mesh.common.rl.windows import push_frame


class ApexSettings(LadderSettings, ValueSettings):
    pass


class Apex(Agent[ApexSettings]):
    Settings = ApexSettings
    policy: DuelingQ

    def __init__(self, config: Config[ApexSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        self.window = Window(history=config.network.frames - 1, lookahead=self.settings.n_step)
        self.policy = DuelingQ(task, config.network)

    def exploration(self, ladder: Array, env_steps: int) -> Array:
        return self.settings.epsilons(ladder)

    @torch.inference_mode()
    def act(self, step: Arrays, state: Array, context: Context) -> Decision:
        stack = push_frame(state, step)
        q = self.policy(self.tensor(stack)).numpy(force=True)
        return Decision(epsilon_greedy(q, step.get(MASK), context), stack, {"q": q})

    def prepare(self, segment: Arrays) -> Arrays:
        returns = self.settings.returns(segment, self.window)
        q, end_value = acted_values(segment, returns, self.window.lead)
        return {"priority": abs(returns.reward + returns.discount * end_value - q)}

    def start_learning(self) -> None:
        self.target = frozen_copy(self.policy)
        self.optimizer = Optimizer(self.policy.parameters(), self.config.optimizer)

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        return transitions(rows, self.window, self.settings)

    def before_update(self, batch: Tensors, updates: int) -> None:
        if updates % self.settings.target_every == 0:
            self.policy.torso.fit(batch["frames"])
            copy_weights(self.policy, into=self.target)

    def learn(self, batch: Tensors) -> UpdateResult:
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
        return UpdateResult(
            {"loss": loss.detach(), "q": q.mean(), **metrics}, (target - q).abs()[:, 0]
        )
