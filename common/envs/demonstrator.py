"""Has a user's controller play some episodes, in several workers at once."""

import logging
import time
from typing import NamedTuple

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.process import Stop, Stopped
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.controller import Controlled
from apex_mesh.common.envs.make import make_env
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.trajectories import Recorder
from apex_mesh.common.envs.worker import Worker, close_workers
from apex_mesh.common.protocol.wire import Arrays

log = logging.getLogger(__name__)
WANTED_STEPS, WANTED_EPISODES, MOST_STEPS = 2000, 8, 20_000


class Budget(NamedTuple):
    """What the controller may spend at most."""

    steps: int
    episodes: int
    seconds: float


def demonstrate(
    settings: EnvSettings,
    controller: str,
    task: TaskSpec,
    copies: int,
    budget: Budget,
    seed: int,
    stop: Stop,
) -> list[Arrays]:
    """The rows of each episode. They are played whole, until there are enough."""
    copies = min(copies, WANTED_EPISODES, budget.steps, budget.episodes)
    workers = [Worker(_Demonstrator, settings, controller, task) for _ in range(copies)]
    episodes = []
    try:
        for number, worker in enumerate(workers):
            share = budget._replace(
                steps=budget.steps // copies, episodes=budget.episodes // copies
            )
            worker.ask("play", seed + number, copies, share)
        for worker in workers:
            while not worker.pipe.poll(0.05):
                if stop.requested:
                    raise Stopped
            try:
                episodes += worker.answer()
            except RunError as error:
                log.warning("Some of the controller's episodes are lost. %s", error.message)
    finally:
        close_workers(workers)
    return episodes


class _Demonstrator:
    """Lives in a worker."""

    def __init__(self, settings: EnvSettings, controller: str, task: TaskSpec) -> None:
        self._recorder, self._task = Recorder(make_env(settings)), task
        self._env = Controlled(self._recorder, controller)
        self.close = self._env.close

    def play(self, seed: int, copies: int, budget: Budget) -> list[Arrays]:
        episodes, deadline = self._recorder.trajectories, time.monotonic() + budget.seconds
        over = True
        for steps in range(budget.steps):
            if over:
                enough = (
                    steps * copies >= WANTED_STEPS and len(episodes) * copies >= WANTED_EPISODES
                )
                if enough or len(episodes) == budget.episodes:
                    break
                self._env.reset(seed=None if episodes else seed)
            over = any(self._env.step(None)[2:4])
            if time.monotonic() > deadline:
                break
        return [episode.rows(self._task) for episode in episodes]
