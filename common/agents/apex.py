"""Ape-X (Horgan et al. 2018): n-step double Q-learning, with a dueling network.

Each env of the fleet explores with an epsilon of its own, and actors give their experience its
first priority from the Q values that they acted on.
"""

import torch

from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.task import MASK, TaskSpec
from apex_mesh.common.nn.networks import DuelingQ
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.q_learning import LadderSettings, QAgent, acted_values, epsilon_greedy
from apex_mesh.common.rl.transitions import ValueSettings
from apex_mesh.common.rl.value_losses import double_q_value, huber, td_error
from apex_mesh.common.rl.windows import push_frame


class ApexSettings(LadderSettings, ValueSettings):
    pass


class Apex(QAgent[ApexSettings]):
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

    def learn(self, batch: Tensors) -> UpdateResult:
        with torch.no_grad():
            end_value = double_q_value(
                choosing_q=self.policy(batch["end_frames"]),
                valuing_q=self.target(batch["end_frames"]),
                legal=batch.get("end_legal"),
            )
        q = self.policy(batch["frames"]).gather(1, batch["action"])  # [batch, 1]
        error = td_error(
            value=q, reward=batch["reward"], discount=batch["discount"], end_value=end_value
        )[:, 0]
        loss = (batch["weights"] * huber(error)).mean()
        metrics = {"loss": loss.detach(), "q": q.detach().mean(), **self.optimizer.step(loss)}
        return UpdateResult(metrics, error.detach().abs())
