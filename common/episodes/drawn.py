"""One copy in this very process, so that it can be rendered while an agent plays it."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from apex_mesh.common.envs.batches import loop_over
from apex_mesh.common.envs.make import make_drawing_env
from apex_mesh.common.episodes.play import play
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.workers.pool import Pool
from apex_mesh.common.workers.timeouts import Timeouts


class Drawn:
    """Owns the env. One thread calls it."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent, self.env = agent, make_drawing_env(agent.config.env)
        pool = Pool(agent.config.env, agent.task, 1, Timeouts(None), scoring=True)
        self._pool = pool.fill(loop_over([self.env], agent.task))
        self.close = pool.close

    def steps(self, seed: int, cut_at: float) -> Iterator[None]:
        """It yields after the reset and after each step, and raises if the env fails."""
        for _ in play(self._pool, self._agent, deque([seed]), cut_at):
            if self._pool.restarts.count:
                raise self._pool.restarts.latest
            yield
