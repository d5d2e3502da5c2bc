"""Charges a rare large loss to all the steps that ran the same risk, and not only to its own.

A network learns a few accidents by heart, and then takes the risk wherever none has happened yet.
So a decision tree splits the replay's steps only as far as the evidence bears out, and where
accidents stay rare, each step bears their mean. The rewards' sum does not change.
"""

import time
from collections.abc import Callable
from math import log
from typing import Any, NamedTuple

import numpy as np

from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.rl.windows import rows_at, stack_times
from apex_mesh.replay.footprint import is_image

RARE = 0.1
"""Accidents that are more frequent than this, a network predicts well enough."""
SHARED = 0.8
"""The rest of a loss stays with its own step, for a cause that a tree cannot describe."""
DEPTH, FEWEST_ACCIDENTS, DOUBT = 6, 3, 4.0
"""A split needs this many on one side. The last is the nats that one by the observation costs."""
GROWTH, TIME_SHARE = 0.03, 0.05
"""It is fitted again once the run has grown by the first, as far as the second allows."""
MOST_STEPS, MOST_NUMBERS, SAFE_SHARE = 100_000, 2 * 10**6, 0.2
"""Of the latest steps that it reads. It keeps up to the last share of as many that went well."""


class Region(NamedTuple):
    """The steps whose features are above `low` and at most `high`."""

    low: Array
    high: Array
    rate: float
    mean_loss: float


def regions(features: Array, losses: Array, weights: Array, actions: int) -> list[Region]:
    """The leaves of a tree over `features` [steps, width], whose first columns are the action's.

    It is grown and then pruned: a split has to gain more likelihood than it takes to describe it
    (Quinlan and Rivest 1989).
    """
    width, hits = features.shape[1], weights * (losses != 0)
    naming = np.where(np.arange(width) < actions, log(actions), log(width) + DOUBT)

    def grow(own: Array, low: Array, high: Array, depth: int) -> tuple[float, list[Region]]:
        steps, accidents = weights[own].sum(), hits[own].sum()
        leaf = [Region(low, high, accidents / steps, weights[own] @ losses[own] / steps)]
        if depth == DEPTH or not FEWEST_ACCIDENTS <= accidents < steps:
            return 0, leaf
        order = own[features[own].argsort(0)]
        values = np.take_along_axis(features, order, 0)
        below, hit = weights[order].cumsum(0)[:-1], hits[order].cumsum(0)[:-1]
        is_cut = values[1:] > values[:-1]
        gains = _likelihood(hit, below) + _likelihood(accidents - hit, steps - below)
        gains -= _likelihood(accidents, steps) + naming
        gains -= np.log(is_cut.sum(0).clip(1, 2 * accidents))
        riskier = np.where(hit / below > accidents / steps, hit, accidents - hit)
        gains[~is_cut | (riskier < FEWEST_ACCIDENTS)] = -np.inf
        place, column = np.unravel_index(gains.argmax(), gains.shape)
        if (gain := gains[place, column]) == -np.inf:
            return 0, leaf
        cut, here = values[place : place + 2, column].mean(dtype=float), np.arange(width) == column
        lower = grow(order[: place + 1, column], low, np.where(here, cut, high), depth + 1)
        upper = grow(order[place + 1 :, column], np.where(here, cut, low), high, depth + 1)
        gain += lower[0] + upper[0]
        return (gain, lower[1] + upper[1]) if gain > 0 else (0, leaf)

    return grow(np.arange(len(losses)), np.full(width, -np.inf), np.full(width, np.inf), 0)[1]


def _likelihood(hits: Array, steps: Array) -> Array:
    """The log-likelihood of so many accidents at their own rate."""
    rate = np.clip(hits / steps, 1e-12, 1 - 1e-12)
    total: Array = hits * np.log(rate) + (steps - hits) * np.log1p(-rate)
    return total


class Accidents:
    """Owns the regions in which accidents are rare. The threads that build batches call it."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._sizes, self._window = agent.reward_sizes, agent.window
        self._choices, seen = agent.task.actions.column.below, agent.task.observation
        is_plain = not (is_image(seen) or seen.floats or agent.task.actions.kind == "team")
        self._applies = is_plain and agent.window.steps == 1
        self._due, self._rare, self._rng = 0.0, list[Region](), np.random.default_rng(0)
        width = seen.size * (agent.window.history + 1) + agent.task.actions.count
        self._most = min(MOST_STEPS, 1 + MOST_NUMBERS // width)
        self._rests_until = 0.0

    def follow(self, env_steps: int, latest_rows: Callable[[int], Arrays]) -> None:
        """Fits the tree if that is due."""
        is_due = self._applies and self._sizes.narrowing.one_step and env_steps >= self._due
        if is_due and (began := time.monotonic()) >= self._rests_until:
            self._due = env_steps + GROWTH * min(env_steps, 10 * self._most)
            self._fit(latest_rows(self._most))
            self._rests_until = began + (time.monotonic() - began) / TIME_SHARE

    def shares(self, windows: Arrays) -> Array | None:
        """What to add to the narrowed reward of each window's step."""
        if not (rare := self._rare):
            return None
        features, losses, _ = self._steps(windows, self._window.lead, self._window.lead + 1)
        change = np.zeros_like(losses)
        for low, high, _, mean_loss in rare:
            change += ((low < features) & (features <= high)).all(1) * (mean_loss - losses)
        return SHARED * change

    def _fit(self, segments: Arrays) -> None:
        lead, stop = self._window.lead, segments["last"].shape[1] - self._window.lookahead
        features, losses, actions = self._steps(segments, lead, stop)
        taken = ~segments["last"][:, lead:stop].ravel()
        thinning = max(1, np.count_nonzero(taken & (losses == 0)) / (SAFE_SHARE * self._most))
        weights = np.where(losses == 0, thinning, 1.0)
        if (kept := taken & (self._rng.random(len(losses)) * weights < 1)).any():
            leaves = regions(features[kept], losses[kept], weights[kept], actions)
            self._rare = [region for region in leaves if 0 < region.rate < RARE]

    def _steps(self, rows: Arrays, start: int, stop: int) -> tuple[Array, Array, int]:
        """The features and the losses of these rows' steps, and how many are the action's."""
        at = np.tile(np.arange(start, stop), (len(rows["last"]), 1))
        times = stack_times(rows["first"], at, self._window.history + 1)
        seen = rows_at(rows["obs"], times.reshape(len(at), -1)).reshape(at.size, -1)
        taken = rows["action"][:, start:stop].reshape(at.size, -1)
        taken = taken == np.arange(self._choices) if self._choices else taken
        rewards = rows["reward"][:, start + 1 : stop + 1].ravel()
        losses = self._sizes.narrow(rewards) * (rewards <= -self._sizes.narrowing.large_loss)
        return np.hstack([taken, seen], dtype=np.float32), losses, taken.shape[1]
