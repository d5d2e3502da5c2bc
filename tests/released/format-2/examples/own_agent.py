"""An agent of your own: soft Q-learning, which prefers better actions but tries them all.

apex train --env courier:Courier --agent own_agent:SoftQ --target-return 1
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from apex_mesh.common.agents import kit


class SoftSettings(kit.ValueSettings):
    temperature: float = 0.1
    """Change it with --set agent.temperature=0.2."""


class SoftQ(kit.Agent):
    Settings = SoftSettings

    def __init__(self, config: Any, task: Any) -> None:
        super().__init__(config, task)
        self.window = kit.Window(history=config.network.frames - 1, lookahead=self.settings.n_step)
        torso = kit.Torso(task, config.network)
        self.policy = nn.Sequential(torso, nn.Linear(torso.width, task.actions.count))

    @torch.inference_mode()
    def act(self, step: dict, state: np.ndarray, context: kit.Context) -> kit.Decision:
        stack = kit.push_frame(state, step)
        q = self.policy(self.tensor(stack)).numpy(force=True)
        if context.exploration is not None:
            q = q + self.settings.temperature * context.rng.gumbel(size=q.shape)
        return kit.Decision(
            np.where(step.get("action_mask", True), q, -np.inf).argmax(1), stack, {}
        )

    def start_learning(self) -> None:
        self.target = kit.frozen_copy(self.policy)
        self.optimizer = kit.Optimizer(self.policy.parameters(), self.config.optimizer)

    def assemble(self, rows: dict, windows: dict) -> dict:
        return kit.transitions(rows, self.window, self.settings)

    def before_update(self, batch: dict[str, Tensor], updates: int) -> None:
        if updates % self.settings.target_every == 0:
            self.policy[0].fit(batch["frames"])
            kit.copy_weights(self.policy, into=self.target)

    def learn(self, batch: dict[str, Tensor]) -> kit.UpdateResult:
        end_q, temperature = self.target(batch["end_frames"]), self.settings.temperature
        if "end_legal" in batch:
            end_q = end_q.where(batch["end_legal"], -1e9)
        end_value = ((end_q / temperature).softmax(1) * end_q).sum(1, keepdim=True)
        q = self.policy(batch["frames"]).gather(1, batch["action"])
        error = kit.td_error(
            value=q, reward=batch["reward"], discount=batch["discount"], end_value=end_value
        )[:, 0]
        loss = (batch["weights"] * error.square()).mean()
        return kit.UpdateResult(
            {"loss": loss.detach(), **self.optimizer.step(loss)}, error.detach().abs()
        )
