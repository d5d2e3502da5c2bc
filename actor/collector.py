"""Chooses the actions of the training episodes, and turns what happens into messages."""

import time
from typing import Any, NamedTuple

import numpy as np

from apex_mesh.actor.levels import LevelSampler
from apex_mesh.actor.segments import SegmentWriter
from apex_mesh.common.envs.batch import Notes
from apex_mesh.common.envs.curriculum import Results
from apex_mesh.common.envs.info_totals import InfoTotals
from apex_mesh.common.protocol.status import RECENT_EPISODES
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.acting import Acting
from apex_mesh.common.rl.agent import Agent, Context
from apex_mesh.common.workers.pool import Pool

LINGER_SECONDS = 0.1
"""How long a full segment waits for others to share its message."""
FAILURE_STEPS, FREQUENT = (2, 20), 0.02
"""A step that makes the simulator fail costs between these multiples of the mean size of a reward.
It is the most once that share of all steps have failed, and stays so when the policy has learned
to avoid them. Rare failures are mostly chance, and a high cost would only be noise."""
PRIOR_STEPS = 200
"""So many steps without a failure are presumed, or an early one would look frequent."""


class Collected(NamedTuple):
    """The part of an Experience message that comes from the envs."""

    rows: Arrays
    windows: Arrays
    gradients: Arrays
    returns: list[float]
    successes: list[bool]
    results: Results
    info_totals: list[InfoTotals]


def ladder_positions(rank: int, actors: int, envs: int) -> Array:
    """This actor's share of the fleet's places, which are spread evenly over [0, 1].

    Places are dealt out like cards, so a fast machine does not tilt the fleet's exploration.
    """
    return (rank + actors * np.arange(envs)) / max(1, actors * envs - 1)


class Collector:
    """Owns the training episodes: their states, returns and rows. The acting thread calls it."""

    def __init__(self, agent: Agent[Any], envs: Pool, rng: np.random.Generator) -> None:
        """It writes the envs' `levels`, but never steps them."""
        self._agent, self._envs, self._layout = agent, envs, agent.layout()
        self._acting = Acting(agent, envs.size, may_part=not envs.together)
        self.may_part = self._acting.may_part
        self._writer = SegmentWriter(self._layout, envs.size * self._acting.seats_each)
        levels, curriculum = agent.task.levels, agent.config.curriculum
        self.level_sampler: LevelSampler | None = None
        if levels and curriculum.enabled:
            self.level_sampler = LevelSampler(levels, curriculum.review, envs.levels, rng)
        self._totals = np.zeros(envs.size)
        self._returns: list[float] = []
        self._successes: list[bool] = []
        self._info_totals: list[InfoTotals] = []
        self._rewards, self._steps = 0.0, 0
        """The sum of the rewards' sizes so far, and their number."""
        self._failures, self._peak_rate = 0, 0.0
        self._due: float | None = None
        self._rng, self.reward_unit = rng, 1.0
        self.reward_weights: tuple[float, ...] = ()
        self.explore(rank=0, actors=1, env_steps=0)

    def explore(self, rank: int, actors: int, env_steps: int, updates: int = 0) -> None:
        positions = ladder_positions(rank, actors, self._envs.size)
        exploration = self._agent.exploration(positions, env_steps)
        self.context = Context(self._rng, exploration, env_steps, updates)
        # The half of the fleet that explores least, or its only env.
        middle = np.array([min(0.5, actors * self._envs.size - 1)], float)
        self._greedy = exploration <= self._agent.exploration(middle, env_steps)

    def act(self, copies: Array, step: Arrays, notes: dict[int, Notes]) -> Array:
        """Record the rows that have come from `copies`, and return their next actions."""
        self._totals[copies] += step["reward"]
        self._rewards += float(np.abs(step["reward"]).sum())
        self._steps += len(copies)
        if step["last"].any():
            self._end_episodes(copies[step["last"]], notes)
        actions, seats, rows = self._acting.choose(copies, step, self.context)
        self._writer.append(seats, rows)
        return actions

    def penalise(self, copy: int) -> None:
        """The newest action of a copy has made the simulator fail, or so it seems.

        It is recorded as leading back to the same state, at a cost. So it is worse than any action
        that works, whatever the sign of the rewards, and a failure by chance ends no value.
        """
        self._failures, steps = self._failures + 1, max(1, self._steps)
        self._peak_rate = max(self._peak_rate, self._failures / (steps + PRIOR_STEPS))
        multiple = np.interp(self._peak_rate, (0, FREQUENT), FAILURE_STEPS)
        cost, each = float(multiple) * self._rewards / steps, self._acting.seats_each
        for seat in range(each):
            self._writer.repeat(copy * each + seat, -cost)

    def pause(self, copy: int) -> None:
        """A copy leaves training for now. An episode under way is truncated, and never scored."""
        for seat in range(each := self._acting.seats_each):
            self._writer.truncate(copy * each + seat)
        self._totals[copy] = 0

    @property
    def has_steps(self) -> bool:
        """In segments that are full."""
        return self._writer.ready > 0

    def take(self) -> Collected | None:
        """A message's content, if one is full or has waited long enough.

        A gradient always takes a full one, so that its batch has the size that was set.
        """
        if not (ready := self._writer.ready):
            return None
        if ready < self._layout.envs:
            self._due = self._due or time.monotonic() + LINGER_SECONDS
            if self._layout.gradients or time.monotonic() < self._due:
                return None
        self._due = None
        return self._collected(self._writer.take(self._layout.envs))

    def _end_episodes(self, ended: Array, notes: dict[int, Notes]) -> None:
        said = {env: notes.get(env) or Notes() for env in ended.tolist()}
        self._returns += self._totals[ended].tolist()
        self._totals[ended] = 0
        self._successes += [own.success for own in said.values() if own.success is not None]
        self._info_totals += [own.info_totals for own in said.values()]
        if self.level_sampler:
            greedy = ended[self._greedy[ended]].tolist()
            self.level_sampler.note({env: bool(said[env].success) for env in greedy})
            self.level_sampler.draw(ended.tolist())

    def _collected(self, segments: Arrays) -> Collected:
        columns = self._layout.rows.items()
        sizes, new = self._agent.reward_sizes, self._layout.new_rows(segments)
        sizes.add(new, self.context.env_steps)
        prepared = self._agent.prepare(
            sizes.for_learning(segments, self.reward_unit, self.reward_weights)
        )
        rows = {name: segments[name].astype(column.dtype, copy=False) for name, column in columns}
        windows, gradients = ({}, prepared) if self._layout.gradients else (prepared, {})
        results = self.level_sampler.take_results() if self.level_sampler else {}
        episodes = self._returns, self._successes, results, self._info_totals[-RECENT_EPISODES:]
        self._returns, self._successes, self._info_totals = [], [], []
        return Collected(rows, windows, gradients, *episodes)
