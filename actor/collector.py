"""Steps an actor's envs with its agent, and turns what happens into messages."""

from typing import Any, NamedTuple

import numpy as np

from apex_mesh.actor.levels import LevelDealer
from apex_mesh.actor.segments import SegmentWriter
from apex_mesh.common.envs.curriculum import Results
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent, Context
from apex_mesh.common.rl.rewards import in_unit


class Collected(NamedTuple):
    rows: Arrays
    windows: Arrays
    digest: Arrays
    returns: list[float]
    successes: list[bool]
    results: Results


def ladder_places(rank: int, actors: int, envs: int) -> Array:
    """This actor's share of the fleet's places, which are spread evenly over [0, 1].

    Places are dealt out like cards, so a fast machine does not tilt the fleet's exploration.
    """
    return (rank + actors * np.arange(envs)) / max(1, actors * envs - 1)


class Collector:
    def __init__(self, agent: Agent[Any], envs: EnvBatch, rng: np.random.Generator) -> None:
        self._agent, self._envs, self._layout = agent, envs, agent.layout()
        self._writer = SegmentWriter(self._layout)
        levels, curriculum = agent.task.levels, agent.config.curriculum
        taught = levels and curriculum.enabled
        self.dealer = LevelDealer(levels, curriculum.review, envs, rng) if taught else None
        self._step = envs.reset(int(rng.integers(2**30)))
        self._state = agent.initial_state(envs.size)
        self._totals = np.zeros(envs.size)
        self._returns: list[float] = []
        self._successes: list[bool] = []
        self._rng, self.reward_unit = rng, 1.0
        self.explore(rank=0, actors=1, env_steps=0)

    def explore(self, rank: int, actors: int, env_steps: int) -> None:
        places = ladder_places(rank, actors, self._envs.size)
        exploration = self._agent.exploration(places, env_steps)
        self.context = Context(self._rng, exploration)
        if self.dealer:  # the calmer half of the fleet counts, however small the fleet is
            middle = np.array([min(0.5, actors * self._envs.size - 1)], float)
            self.dealer.counted = exploration <= self._agent.exploration(middle, env_steps)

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
        if self.dealer:
            self.dealer.deal(ended)

    def _collected(self, segments: Arrays) -> Collected:
        columns = self._layout.rows.items()
        prepared = self._agent.prepare(in_unit(segments, self.reward_unit))
        rows = {name: segments[name].astype(column.dtype, copy=False) for name, column in columns}
        windows, digest = ({}, prepared) if self._layout.digest else (prepared, {})
        episodes, self._returns, self._successes = (self._returns, self._successes), [], []
        results = self.dealer.take_results() if self.dealer else {}
        return Collected(rows, windows, digest, *episodes, results)
