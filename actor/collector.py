"""Steps an actor's envs with its agent, and turns what happens into messages."""

from typing import Any, NamedTuple

import numpy as np

from apex_mesh.actor.segments import SegmentWriter
from apex_mesh.common.agents.interface import Agent, Context
from apex_mesh.common.envs.batch import EnvBatch
from apex_mesh.common.wire import Array, Arrays


class Collected(NamedTuple):
    rows: Arrays
    windows: Arrays
    returns: list[float]


def ladder_places(rank: int, actors: int, envs: int) -> Array:
    """This actor's share of the fleet's places, which are spread evenly over [0, 1].

    Places are dealt out like cards, so a fast machine does not tilt the fleet's exploration.
    """
    return (rank + actors * np.arange(envs)) / max(1, actors * envs - 1)


class Collector:
    def __init__(self, agent: Agent[Any], envs: EnvBatch, rng: np.random.Generator) -> None:
        self._agent, self._envs, self._layout = agent, envs, agent.layout()
        self._writer = SegmentWriter(self._layout)
        self._step = envs.reset(int(rng.integers(2**30)))
        self._state = agent.initial_state(envs.size)
        self._totals = np.zeros(envs.size)
        self._returns: list[float] = []
        self._rng = rng
        self.explore(rank=0, actors=1, env_steps=0)

    def explore(self, rank: int, actors: int, env_steps: int) -> None:
        places = ladder_places(rank, actors, self._envs.size)
        self.context = Context(self._rng, self._agent.exploration(places, env_steps))

    def step(self) -> Collected | None:
        """Step every env once. Returns a message's content whenever the segments are full."""
        action, self._state, extras = self._agent.act(self._step, self._state, self.context)
        segments = self._writer.append(self._step | extras | {"action": action})
        self._step = step = self._envs.step(action)
        self._totals += step["reward"]
        if step["last"].any():
            self._returns += self._totals[step["last"]].tolist()
            self._totals[step["last"]] = 0
        if segments is None:
            return None
        columns = self._layout.rows.items()
        rows = {name: segments[name].astype(column.dtype, copy=False) for name, column in columns}
        returns, self._returns = self._returns, []
        return Collected(rows, self._agent.prepare(segments), returns)
