"""Has a user's controller play some episodes, in several workers at once."""

import logging
import time
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.process import Stop, Stopped
from apex_mesh.common.base.settings import Config, EnvSettings
from apex_mesh.common.envs.checked import require_finite_rows
from apex_mesh.common.envs.controller import Controlled
from apex_mesh.common.envs.make import make_env
from apex_mesh.common.envs.patience import Patience
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.trajectories import Recorder
from apex_mesh.common.envs.worker import Worker, close_workers
from apex_mesh.common.protocol.wire import Arrays

log = logging.getLogger(__name__)
WANTED_STEPS, WANTED_EPISODES, MOST_STEPS = 2000, 8, 20_000
REPORT_SECONDS = 0.5
LOST = "An episode of the controller is lost. %s"


class Budget(NamedTuple):
    """What the controller may spend at most."""

    steps: int
    episodes: int
    seconds: float


def demonstrate(
    config: Config[Any], controller: str, task: TaskSpec, budget: Budget, seed: int, stop: Stop
) -> list[Arrays]:
    """The rows of each episode. They are played whole, until there are enough."""
    most = config.actor.envs if config.env.isolate else 1
    copies = min(most, WANTED_EPISODES, budget.steps, budget.episodes)
    workers = [
        Worker(_Demonstrator, config.env, controller, task, seed + number, copies, budget)
        for number in range(copies)
    ]
    episodes: list[Arrays] = []
    patience = Patience(config.actor.hung_seconds)
    asked_at = {worker: _ask(worker) for worker in workers}
    try:
        while asked_at:
            if stop.requested:
                raise Stopped
            ready = wait([worker.pipe for worker in asked_at], 0.05)
            for worker, then in list(asked_at.items()):
                limit = patience.limit("step")
                if worker.pipe in ready:
                    patience.note("step", time.monotonic() - asked_at.pop(worker))
                    if _take_answer(worker, episodes):
                        asked_at[worker] = _ask(worker)
                elif time.monotonic() - then > REPORT_SECONDS + limit:
                    del asked_at[worker]
                    log.warning(LOST, worker.give_up(limit).message)
    finally:
        close_workers(workers)
    return episodes


def _ask(worker: Worker) -> float:
    worker.ask("play")
    return time.monotonic()


def _take_answer(worker: Worker, episodes: list[Arrays]) -> bool:
    """Returns whether the worker has more to play."""
    try:
        ended, goes_on = worker.answer()
    except RunError as error:
        log.warning(LOST, error.message)
        return False
    episodes += ended
    return bool(goes_on)


class _Demonstrator:
    """Lives in a worker, and plays its share of what is wanted of all `copies`."""

    def __init__(
        self,
        settings: EnvSettings,
        controller: str,
        task: TaskSpec,
        seed: int,
        copies: int,
        budget: Budget,
    ) -> None:
        self._recorder, self._task, self._seed = Recorder(make_env(settings)), task, seed
        self._env, self._copies = Controlled(self._recorder, controller), copies
        self._budget, self._deadline = budget, time.monotonic() + budget.seconds
        self._id, self._steps, self._episodes = settings.id, 0, 0
        self.close = self._env.close

    def play(self) -> tuple[list[Arrays], bool]:
        """For a moment, or to an episode's end. Returns any such episode, and whether to go on."""
        recorded, until = self._recorder.trajectories, time.monotonic() + REPORT_SECONDS
        if not recorded:
            self._env.reset(seed=None if self._episodes else self._seed)
        while time.monotonic() < until or not recorded[0].actions:
            over, self._steps = any(self._env.step(None)[2:4]), self._steps + 1
            spent = self._exceeds(self._steps, self._budget.steps)
            if (spent := spent or time.monotonic() > self._deadline) or over:
                self._episodes += 1
                spent |= self._exceeds(self._episodes, self._budget.episodes)
                short = min(self._steps / WANTED_STEPS, self._episodes / WANTED_EPISODES)
                rows = require_finite_rows(recorded.pop().rows(self._task), self._task, self._id)
                return [rows], not spent and short * self._copies < 1
        return [], True

    def _exceeds(self, count: int, limit: int) -> bool:
        """Whether one more would."""
        return (count + 1) * self._copies > limit
