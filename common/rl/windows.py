"""Reads frame stacks and n-step returns from rows [batch, time, ...], within each episode."""

from typing import NamedTuple

import numpy as np

from apex_mesh.common.protocol.wire import Array, Arrays


class Returns(NamedTuple):
    """The target for each step is `reward + discount * value(row end)`. All are [batch, steps]."""

    reward: Array
    discount: Array
    end: Array


def n_step_returns(reward: Array, rows: Arrays, start: int, n: int, gamma: float) -> Returns:
    """Returns for each row from `start` on that has `n` rows after it.

    With m = min(n, steps to the next row that is last or terminal), row t gets
        reward = sum over j < m of gamma^j * reward[t + 1 + j]
        discount = gamma^m, or 0 if row t + m is terminal
        end = t + m
    """
    stop, ends = reward.shape[1] - n, rows["last"] | rows["terminal"]
    goes_on = ~rows["last"][:, start:stop]  # play goes on from a row that is terminal but not last
    total, m = np.zeros(goes_on.shape, np.float32), np.zeros(goes_on.shape, np.int64)
    for j in range(n):
        ahead = slice(start + 1 + j, stop + 1 + j)
        total += gamma**j * (reward[:, ahead] * goes_on)
        m += goes_on
        goes_on &= ~ends[:, ahead]
    end, powers = m + np.arange(start, stop), np.float32(gamma) ** np.arange(n + 1, dtype="f")
    return Returns(total, powers.take(m) * ~rows_at(rows["terminal"], end), end)


def rows_at(column: Array, times: Array) -> Array:
    """[batch, time, ...] at `times` [batch, k], as [batch, k, ...]."""
    batch, length = column.shape[:2]
    flat_times = times + np.arange(0, batch * length, length)[:, None]
    return column.reshape(-1, *column.shape[2:]).take(flat_times, axis=0)


def stack_times(first: Array, at: Array, frames: int) -> Array:
    """The rows [batch, k, frames] of the stacks that end in the rows `at` [batch, k].

    They come oldest first, and an episode's first row stands in for those before it.
    """
    starts = np.maximum.accumulate(first * np.arange(first.shape[1]), axis=1)
    return np.maximum(at[..., None] + np.arange(1 - frames, 1), rows_at(starts, at)[..., None])


def stack_frames(rows: Arrays, at: Array, frames: int) -> Array:
    """The stack that ends in row `at` [batch, 1], as [batch, frames, ...]."""
    return rows_at(rows["obs"], stack_times(rows["first"], at, frames)[:, 0] if frames > 1 else at)


def push_frame(stack: Array, step: Arrays) -> Array:
    """The acting side of `stack_frames`: the stack [envs, frames, ...] after one more step."""
    newest = step["obs"][:, None]
    if stack.shape[1] == 1:
        return newest
    stack = np.concatenate([stack[:, 1:], newest], axis=1)
    stack[step["first"]] = newest[step["first"]]
    return stack


def discounted_returns(
    *, reward: Array, value: Array, last: Array, terminal: Array, gamma: float
) -> Array:
    """G_t = r_(t+1) + gamma G_(t+1), for all but the final row of [envs, rows].

    G_(t+1) is 0 in a terminal row, and the value in a time-out's row and in the final one.
    """
    returns = value.copy()
    for t in reversed(range(reward.shape[1] - 1)):
        ahead = np.where(last[:, t + 1], value[:, t + 1], returns[:, t + 1])
        returns[:, t] = reward[:, t + 1] + gamma * ahead * ~terminal[:, t + 1]
    return returns[:, :-1]


def generalized_advantages(
    *, reward: Array, value: Array, last: Array, terminal: Array, gamma: float, trace: float
) -> Array:
    """A_t = delta_t + gamma trace A_(t+1), for all but the final row of [envs, rows].

    delta_t = r_(t+1) + gamma V_(t+1) - V_t. Both sums end at a terminal row. At a time-out's row
    and at the final one, the value stands for the rest. A row that is `last` gets 0.
    """
    discount = np.float32(gamma) * ~terminal[:, 1:]
    advantages = (reward[:, 1:] + discount * value[:, 1:] - value[:, :-1]) * ~last[:, :-1]
    decay = np.float32(trace) * discount * ~last[:, :-1]
    for t in reversed(range(advantages.shape[1] - 1)):
        advantages[:, t] += decay[:, t] * advantages[:, t + 1]
    return np.asarray(advantages, np.float32)
