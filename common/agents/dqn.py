"""DQN (Mnih et al. 2015): Q-learning with a replay and a target network, and nothing else."""

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from apex_mesh.common.base.settings import Config, Share
from apex_mesh.common.nn.networks import FeedForward
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.q_learning import QAgent, epsilon_greedy
from apex_mesh.common.rl.transitions import ValueSettings
from apex_mesh.common.rl.value_losses import max_q_value, td_error
from apex_mesh.common.rl.windows import push_frame
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec


class DqnSettings(ValueSettings):
    n_step: PositiveInt = 1
    """The n of n-step returns."""
    epsilon_steps: PositiveFloat = 5000.0
    """Epsilon is `epsilon_steps / (epsilon_steps + the run's env steps)`, so it halves by then."""
    final_epsilon: Share = 0.02
    """Epsilon falls no lower."""


class Dqn(QAgent[DqnSettings]):
    Settings = DqnSettings
    policy: FeedForward

    def __init__(self, config: Config[DqnSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        self.window = Window(history=config.network.frames - 1, lookahead=self.settings.n_step)
        self.policy = FeedForward(self.task, config.network, task.actions.count)

    def exploration(self, ladder: Array, env_steps: int) -> Array:
        half = self.settings.epsilon_steps
        return np.full_like(ladder, max(self.settings.final_epsilon, half / (half + env_steps)))

    @torch.inference_mode()
    def act(self, step: Arrays, state: Array, context: Context) -> Decision:
        stack = push_frame(state, step)
        q = self.policy(self.tensor(stack)).numpy(force=True)
        return Decision(epsilon_greedy(q, step.get(MASK), context), stack, {})

    def learn(self, batch: Tensors) -> UpdateResult:
        with torch.no_grad():
            end_value = max_q_value(self.target(batch["end_frames"]), batch.get("end_legal"))
        q = self.policy(batch["frames"]).gather(1, batch["action"])
        error = td_error(
            value=q, reward=batch["reward"], discount=batch["discount"], end_value=end_value
        )[:, 0]
        loss = (batch["weights"] * error.square()).mean()
        metrics = {"loss": loss.detach(), "q": q.detach().mean(), **self.optimizer.step(loss)}
        return UpdateResult(metrics, error.detach().abs())
