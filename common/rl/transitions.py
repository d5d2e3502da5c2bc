"""From rows to the n-step transitions that value-based agents learn from."""

from typing import TypeVar

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from apex_mesh.common.base.settings import AgentSettings, Share
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.windows import Returns, n_step_returns, rows_at, stack_frames
from apex_mesh.common.spaces.masks import MASK

ArrayT = TypeVar("ArrayT", Array, Tensor)


class RewardSettings(AgentSettings):
    gamma: Share = 0.99
    """The discount per step."""
    reward_scale: PositiveFloat = 1.0
    """Multiplies rewards for learning. Reported returns are never scaled or clipped."""
    reward_clip: NonNegativeFloat = 0.0
    """Clips scaled rewards to plus or minus this. 0 leaves them whole."""

    def shaped(self, reward: ArrayT) -> ArrayT:
        reward = reward * self.reward_scale
        return reward.clip(-self.reward_clip, self.reward_clip) if self.reward_clip else reward


class ReturnSettings(RewardSettings):
    n_step: PositiveInt = 3
    """The n of n-step returns."""

    def returns(self, rows: Arrays, window: Window) -> Returns:
        """For every row that is learned from, in one window or in a whole segment."""
        reward = self.shaped(rows["reward"])
        return n_step_returns(reward, rows, window.lead, self.n_step, self.gamma)


class ValueSettings(ReturnSettings):
    target_every: PositiveInt = 50
    """Updates between two copies to the target network."""


def transitions(rows: Arrays, window: Window, settings: ReturnSettings) -> Arrays:
    """The target for `action` in `frames` is `reward + discount * value(end_frames)`.

    Frames are stacks [batch, frames, ...], `end_legal` and a continuous `action` are
    [batch, actions], and the rest [batch, 1].
    """
    returns, frames = settings.returns(rows, window), window.history + 1
    now = np.full_like(returns.end, window.lead)
    action = rows["action"][:, window.lead]
    batch = {
        "frames": stack_frames(rows, now, frames),
        "action": action if action.dtype.kind == "f" else action[:, None].astype(np.int64),
        "reward": returns.reward,
        "discount": returns.discount,
        "end_frames": stack_frames(rows, returns.end, frames),
    }
    if MASK in rows:
        batch["end_legal"] = rows_at(rows[MASK], returns.end)[:, 0]
    return batch
