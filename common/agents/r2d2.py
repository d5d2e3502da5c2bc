"""R2D2 (Kapturowski et al. 2019): Ape-X with an LSTM, which learns from overlapping sequences.

Each sequence comes with the recurrent state that the actor had before it. A few steps of burn-in
bring that state up to date with the learner's weights.
"""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from apex_mesh.common.base.settings import Config
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.heads import Dueling
from apex_mesh.common.protocol.layout import Column, Columns
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.q_learning import (
    LadderSettings,
    QAgent,
    SequenceSettings,
    acted_values,
    epsilon_greedy,
)
from apex_mesh.common.rl.transitions import ArrayT
from apex_mesh.common.rl.value_losses import (
    double_q_value,
    sequence_priority,
    squash,
    squashed_td_error,
    unsquash,
)
from apex_mesh.common.rl.windows import push_frame, stack_times
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec


class R2d2Settings(LadderSettings, SequenceSettings):
    rescaling: NonNegativeFloat = 1e-3
    """The linear coefficient of the value rescaling h."""


class Inputs(NamedTuple):
    """What the network is shown, as [batch, time, ...]."""

    frames: Tensor
    last_action: Tensor
    reward: Tensor
    first: Tensor

    def during(self, times: slice) -> "Inputs":
        return Inputs(*(part[:, times] for part in self))


@torch.no_grad()
def _start_with_long_memory(lstm: nn.LSTMCell, steps: int) -> None:
    """Units start out remembering for 1 to `steps` steps (Tallec and Ollivier 2018).

    Otherwise each step halves the memory, and no gradient reaches a distant clue.
    """
    input_gate, forget_gate, _, _ = lstm.bias_ih.chunk(4)
    forget_gate.uniform_(1, steps).log_()
    input_gate.copy_(-forget_gate)


class RecurrentQ(nn.Module):
    def __init__(self, task: TaskSpec, config: Config[R2d2Settings]) -> None:
        super().__init__()
        self.actions, self.torso = task.actions.count, Torso(task, config.network)
        self.lstm = nn.LSTMCell(self.torso.width + task.actions.count + 1, config.agent.memory)
        _start_with_long_memory(self.lstm, config.agent.sequence)
        self.head = Dueling([config.agent.memory, *config.network.streams], task.actions.count)

    def forward(self, inputs: Inputs, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Squashed values [batch, time, actions], and the memory [batch, 2, width] after them."""
        goes_on = (~inputs.first[..., None]).float()
        features = self.torso(inputs.frames.flatten(0, 1)).unflatten(0, inputs.first.shape)
        action = inputs.last_action[..., None] == torch.arange(self.actions, device=memory.device)
        features = torch.cat(
            [features, action * goes_on, squash(inputs.reward, 0)[..., None]], dim=2
        )
        (hidden, cell), outputs = memory.unbind(1), []
        # Step by step, as an episode may start anywhere in a sequence.
        for now, keep in zip(features.unbind(1), goes_on.unbind(1), strict=True):
            hidden, cell = self.lstm(now, (hidden * keep, cell * keep))
            outputs.append(hidden)
        return self.head(torch.stack(outputs, 1)), torch.stack([hidden, cell], 1).float()


class State(NamedTuple):
    stack: Array
    last_action: Array
    memory: Array


class R2d2(QAgent[R2d2Settings]):
    Settings = R2d2Settings
    policy: RecurrentQ
    target: RecurrentQ

    def __init__(self, config: Config[R2d2Settings], task: TaskSpec) -> None:
        super().__init__(config, task)
        # The row before a sequence holds the last action.
        self.window = self.settings.window(history=max(1, config.network.frames - 1))
        self.policy = RecurrentQ(self.task, config)
        self.memory_shape, self.score_inputs = (2, self.settings.memory), ("reward",)

    def window_columns(self) -> Columns:
        return {"memory": Column(dtype="float32", shape=self.memory_shape)}

    def exploration(self, ladder: Array, env_steps: int) -> Array:
        return self.settings.epsilons(ladder)

    def initial_state(self, envs: int) -> State:
        memory = self.window_columns()["memory"].zeros(envs)
        return State(super().initial_state(envs), np.zeros(envs, np.int64), memory)

    @torch.inference_mode()
    def act(self, step: Arrays, state: State, context: Context) -> Decision:
        stack, reward = push_frame(state.stack, step), self._reward_input(step["reward"])
        shown = stack, state.last_action, reward, step["first"]
        inputs = Inputs(*(self.tensor(part[:, None]) for part in shown))
        q, memory = (
            out.numpy(force=True) for out in self.policy(inputs, self.tensor(state.memory))
        )
        action = epsilon_greedy(q[:, 0], step.get(MASK), context)
        return Decision(
            action, State(stack, action, memory), {"q": q[:, 0], "memory": state.memory}
        )

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        seen = seen | {"reward": self._reward_input(seen["reward"])}
        q, memory = self.policy(Inputs(*(seen[name][:, None] for name in Inputs._fields)), memory)
        return q[:, 0], memory

    def prepare(self, segment: Arrays) -> Arrays:
        window, returns = self.window, self.settings.returns(segment, self.window)
        values = returns.reward, returns.discount, *acted_values(segment, returns, window.lead)
        reward, discount, q, _, end_value = map(torch.from_numpy, values)
        eps = self.settings.rescaling
        error = squashed_td_error(
            value=q, reward=reward, discount=discount, end_value=end_value, eps=eps
        )
        valid = torch.from_numpy(~segment["last"][:, window.lead : -window.lookahead])
        priority = sequence_priority(
            error=error.unfold(1, window.steps, window.stride),
            valid=valid.unfold(1, window.steps, window.stride),
            max_share=self.settings.priority_max_share,
        )
        memory = segment["memory"][:, window.history :: window.stride][:, : priority.shape[1]]
        return {"priority": priority.numpy(), "memory": memory}

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        """Each frame goes to the device once, with the indices that make stacks of them there."""
        window, returns = self.window, self.settings.returns(rows, self.window)
        learned, count = slice(window.lead, -window.lookahead), len(returns.end)
        times = np.tile(np.arange(window.history, window.length), (count, 1))
        stacks = stack_times(rows["first"], times, self.config.network.frames)
        batch = {
            "obs": rows["obs"].reshape(-1, *rows["obs"].shape[2:]),
            "stacks": stacks + window.length * np.arange(count)[:, None, None],
            "last_action": rows["action"][:, window.history - 1 : -1],
            "shown_reward": self._reward_input(rows["reward"][:, window.history :]),
            "first": rows["first"][:, window.history :],
            "memory": windows["memory"],
            "action": rows["action"][:, learned].astype(np.int64),
            "valid": ~rows["last"][:, learned],
            "reward": returns.reward,
            "discount": returns.discount,
            "end": returns.end - window.lead,
        }
        return batch | ({"legal": rows[MASK][:, window.lead :]} if MASK in rows else {})

    def fit_scaling(self, batch: Tensors) -> None:
        self.policy.torso.fit(batch["obs"][batch["stacks"][:, self.window.burn_in]])

    def learn(self, batch: Tensors) -> UpdateResult:
        frames, valid, eps = batch["obs"][batch["stacks"]], batch["valid"], self.settings.rescaling
        inputs = Inputs(frames, batch["last_action"], batch["shown_reward"], batch["first"])
        all_q = self._unroll(self.policy, inputs, batch["memory"])
        with torch.no_grad():
            target_q = self._unroll(self.target, inputs, batch["memory"])
            values = double_q_value(choosing_q=all_q, valuing_q=target_q, legal=batch.get("legal"))
            end_value = values[..., 0].gather(1, batch["end"])
        q = all_q[:, : self.window.steps].gather(2, batch["action"][..., None])[..., 0]
        error = squashed_td_error(
            value=q,
            reward=batch["reward"],
            discount=batch["discount"],
            end_value=end_value,
            eps=eps,
        )
        share = valid / valid.sum()  # [batch, steps]
        loss = (batch["weights"][:, None] * share * error.square()).sum() / 2
        metrics = {"loss": loss.detach(), "q": (share * unsquash(q.detach(), eps)).sum()}
        priorities = sequence_priority(
            error=error.detach(), valid=valid, max_share=self.settings.priority_max_share
        )
        return UpdateResult(metrics | self.optimizer.step(loss), priorities)

    def _reward_input(self, reward: ArrayT) -> ArrayT:
        """Where the rewards' unit drifts, only their sign means the same to every copy."""
        if not self.config.env.normalize_rewards:
            return self.settings.shaped(reward)
        return reward.sign() if isinstance(reward, Tensor) else np.sign(reward)

    def _unroll(self, network: RecurrentQ, inputs: Inputs, memory: Tensor) -> Tensor:
        """The values [batch, steps + lookahead, actions] of the rows after the burn-in."""
        if burn_in := self.window.burn_in:
            with torch.no_grad():
                _, memory = network(inputs.during(slice(burn_in)), memory)
        q: Tensor = network(inputs.during(slice(burn_in, None)), memory)[0]
        return q
