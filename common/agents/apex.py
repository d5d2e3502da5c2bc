"""Ape-X (Horgan et al. 2018): n-step double Q-learning, with a dueling network.

Each env of the fleet explores with an epsilon of its own, and actors give their experience its
first priority from the Q values that they acted on. Advantage learning and two aids to
exploration are additions, which the preset `vector` switches on.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from apex_mesh.common.base.settings import Config, Decay
from apex_mesh.common.nn.networks import DuelingQ
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.q_learning import LadderSettings, QAgent, acted_values, epsilon_greedy
from apex_mesh.common.rl.state_noise import NoiseState, state_noise
from apex_mesh.common.rl.transitions import ValueSettings, transitions
from apex_mesh.common.rl.unpaid import Unpaid
from apex_mesh.common.rl.value_losses import action_gap, double_q_value, huber, td_error
from apex_mesh.common.rl.windows import push_frame
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec

FIRST_LEAD = 1.0
"""By how much following the baseline is valued above other actions, before any update."""


class ApexSettings(LadderSettings, ValueSettings):
    double_q: bool = True
    """The online network chooses the target's action. Otherwise the target is a plain max."""
    action_gap: Decay = 0.0
    """Advantage learning: a target is lowered by this share of its action's gap to the best."""
    state_noise: NonNegativeFloat = 0.0
    """The size of the state-dependent noise on the values, times the env's epsilon."""
    state_noise_steps: PositiveInt = 8000
    """The env steps over which that noise fades to nothing."""
    widen_unpaid: bool = False
    """After an episode without reward, the more exploring half of the envs draw a high epsilon."""
    head_scale: PositiveFloat = 1.0
    """Multiplies the first weights of the dueling head."""


class ActingState(NamedTuple):
    stack: Array
    noise: NoiseState
    unpaid: Unpaid


class Apex(QAgent[ApexSettings]):
    Settings = ApexSettings
    corrects = takes_constraints = compiles = True
    policy: DuelingQ

    def __init__(self, config: Config[ApexSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        self.window = Window(history=config.network.frames - 1, lookahead=self.settings.n_step)
        self.policy = DuelingQ(self.task, config.network)
        self._middle_epsilon = self.settings.epsilons(np.array(0.5))
        with torch.no_grad():
            for parameter in self.policy.head.parameters():
                parameter.mul_(self.settings.head_scale)
            if self.task.correction:  # the last parameter is the advantages' bias
                parameter[0] += FIRST_LEAD

    def exploration(self, ladder: Array, env_steps: int) -> Array:
        return self.settings.epsilons(ladder)

    def initial_state(self, envs: int) -> ActingState:
        return ActingState(
            super().initial_state(envs), NoiseState.initial(envs), Unpaid.initial(envs)
        )

    @torch.inference_mode()
    def act(self, step: Arrays, state: ActingState, context: Context) -> Decision:
        stack, noise_state, unpaid = push_frame(state.stack, step), state.noise, state.unpaid
        q = noisy_q = self.policy(frames := self.tensor(stack)).numpy(force=True)
        size = self.settings.state_noise * (1 - context.env_steps / self.settings.state_noise_steps)
        if context.exploration is not None and size > 0:
            inputs = self.policy.torso.encode(frames).numpy(force=True)
            noise, noise_state = state_noise(
                q=q, inputs=inputs, first=step["first"], state=noise_state, rng=context.rng
            )
            noisy_q = q + size * context.exploration[:, None] * noise
        if (own := context.exploration) is not None and self.settings.widen_unpaid:
            unpaid = unpaid.after(step, context.rng)
            widened = unpaid.epsilon * (own > self._middle_epsilon)
            context = replace(context, exploration=np.maximum(own, widened))
        action = epsilon_greedy(noisy_q, step.get(MASK), context)
        return Decision(action, ActingState(stack, noise_state, unpaid), {"q": q})

    def prepare(self, segment: Arrays) -> Arrays:
        returns, lead = self.settings.returns(segment, self.window), self.window.lead
        q, best, end_value = acted_values(segment, returns, lead)
        target = (
            returns.reward + returns.discount * end_value - self.settings.action_gap * (best - q)
        )
        return {"priority": abs(target - q)}

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        legal = {"legal": rows[MASK][:, self.window.lead]} if MASK in rows else {}
        return transitions(rows, self.window, self.settings) | legal

    def learn(self, batch: Tensors) -> UpdateResult:
        settings, action, reward = self.settings, batch["action"], batch["reward"]
        with torch.no_grad():
            target_q = self.target(batch["end_frames"])
            end_value = double_q_value(
                choosing_q=self.policy(batch["end_frames"]) if settings.double_q else target_q,
                valuing_q=target_q,
                legal=batch.get("end_legal"),
            )
        all_q = self.policy(batch["frames"])
        if settings.action_gap:
            gap = action_gap(q=all_q, action=action, legal=batch.get("legal"))
            reward = reward - settings.action_gap * gap
        q = all_q.gather(1, action)  # [batch, 1]
        error = td_error(value=q, reward=reward, discount=batch["discount"], end_value=end_value)
        loss = (batch["weights"][:, None] * huber(error)).mean()
        metrics = {"loss": loss.detach(), "q": q.detach().mean(), **self.optimizer.step(loss)}
        return UpdateResult(metrics, error.detach().abs()[:, 0])
