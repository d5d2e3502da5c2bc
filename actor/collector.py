"""Steps an actor's envs with its agent, and turns what happens into messages."""

from typing import Any, NamedTuple

import numpy as np

from apex_mesh.actor.levels import LevelSampler
from apex_mesh.actor.segments import SegmentWriter
from apex_mesh.common.envs.curriculum import Results
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent, Context
from apex_mesh.common.rl.rewards import in_unit


class Collected(NamedTuple):
    """The part of an Experience message that comes from the envs."""

    rows: Arrays
    windows: Arrays
    gradients: Arrays
    returns: list[float]
    successes: list[bool]
    results: Results


def ladder_positions(rank: int, actors: int, envs: int) -> Array:
    """This actor's share of the fleet's places, which are spread evenly over [0, 1].

    Places are dealt out like cards, so a fast machine does not tilt the fleet's exploration.
    """
    return (rank + actors * np.arange(envs)) / max(1, actors * envs - 1)


class Collector:
    """Owns the training envs' episodes and the agent's acting state. The acting thread calls it."""

    def __init__(self, agent: Agent[Any], envs: EnvBatch, rng: np.random.Generator) -> None:
        self._agent, self._envs, self._layout = agent, envs, agent.layout()
        self._writer = SegmentWriter(self._layout)
        levels, curriculum = agent.task.levels, agent.config.curriculum
        taught = levels and curriculum.enabled
        self.level_sampler = LevelSampler(levels, curriculum.review, envs, rng) if taught else None
        self._step = envs.reset(int(rng.integers(2**30)))
        self._state = agent.initial_state(envs.size)
        self._totals = np.zeros(envs.size)
        self._returns: list[float] = []
        self._successes: list[bool] = []
        self._rng, self.reward_unit = rng, 1.0
        self.explore(rank=0, actors=1, env_steps=0)

    def explore(self, rank: int, actors: int, env_steps: int) -> None:
        places = ladder_positions(rank, actors, self._envs.size)
        exploration = self._agent.exploration(places, env_steps)
        self.context = Context(self._rng, exploration)
        if self.level_sampler:  # the half of the fleet that explores least counts
            middle = np.array([min(0.5, actors * self._envs.size - 1)], float)
            self.level_sampler.counted = exploration <= self._agent.exploration(middle, env_steps)

    def step(self) -> Collected | None:
        """Step every env once. Returns a message's content whenever the segments are full."""
        action, self._state, extras = self._agent.act(self._step, self._state, self.context)
        segments = self._writer.append(self._step | extras | {"action": action})
        self._step = step = self._envs.step(action)
        self._totals += step["reward"]
        if step["last"].any():
            self._end_episodes(np.flatnonzero(step["last"]).tolist())
        return None if segments is None else self._collected(segments)

    def _end_episodes(self, ended: list[int]) -> None:
        self._returns += self._totals[ended].tolist()
        self._totals[ended] = 0
        self._successes += [s for env in ended if (s := self._envs.successes[env]) is not None]
        if self.level_sampler:
            self.level_sampler.next_episodes(ended)

    def _collected(self, segments: Arrays) -> Collected:
        columns = self._layout.rows.items()
        prepared = self._agent.prepare(in_unit(segments, self.reward_unit))
        rows = {name: segments[name].astype(column.dtype, copy=False) for name, column in columns}
        windows, gradients = ({}, prepared) if self._layout.gradients else (prepared, {})
        episodes, self._returns, self._successes = (self._returns, self._successes), [], []
        results = self.level_sampler.take_results() if self.level_sampler else {}
        return Collected(rows, windows, gradients, *episodes, results)
