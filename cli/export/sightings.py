"""What an env shows under random play, to try an exported policy on."""

import time
from collections.abc import Generator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from apex_mesh.common.base.settings import Config, EnvSettings
from apex_mesh.common.envs.checked import require_finite_rows
from apex_mesh.common.envs.failures import EnvFailure
from apex_mesh.common.envs.gym_api import five_values
from apex_mesh.common.envs.make import make_env
from apex_mesh.common.envs.masks import MASK, find_mask
from apex_mesh.common.envs.patience import Patience
from apex_mesh.common.envs.restarts import Restarts
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.worker import Worker


class Sighting(NamedTuple):
    """One step's worth of a policy's inputs."""

    observation: Any
    info: dict[str, Any]
    """It has the mask and nothing else."""
    reward: float
    first: bool


def sightings(config: Config[Any], task: TaskSpec) -> Generator[Sighting, None, None]:
    """Without end. A copy that fails is replaced."""
    restarts, patience = Restarts(), Patience(config.actor.hung_seconds)
    while True:
        with closing(Worker(_RandomPlayer, config.env, task, restarts.count)) as worker:
            steps = 0
            try:
                while True:
                    started = time.monotonic()
                    limit = patience.limit("step" if steps > 1 else "start", restarts.repeats(0))
                    worker.ask("play")
                    seen = worker.answer_within(limit)
                    patience.note("step", time.monotonic() - started)
                    steps += 1
                    yield seen
            except EnvFailure as failure:
                restarts.note(0, failure, steps)
                restarts.give_up_on([0], failure)


class _RandomPlayer:
    """Lives in a worker."""

    def __init__(self, settings: EnvSettings, task: TaskSpec, seed: int) -> None:
        self._env, self._id, self._task = make_env(settings), settings.id, task
        self._rng, self._started = np.random.default_rng(seed), False
        self._mask: Any = None
        self.close = self._env.close

    def play(self) -> Sighting:
        """An episode's last observation is passed over, as no policy acts on it."""
        observation, reward, terminal, timeout, info = self._step()
        if first := terminal or timeout:
            observation, info = self._env.reset(seed=int(self._rng.integers(2**30)))
        self._mask, row = find_mask(observation, info), self._task.blank_step(1)
        row["reward"][0] = 0 if first else reward
        self._task.observe(row, 0, observation, info)
        require_finite_rows(row, self._task, self._id)
        return Sighting(observation, {MASK: self._mask}, float(row["reward"][0]), first)

    def _step(self) -> tuple[Any, ...]:
        if not self._started:
            self._started = True
            return None, 0, True, False, {}
        try:
            return five_values(self._env.step(self._task.actions.random(self._mask, self._rng)))
        except NotImplementedError:  # it only gives the spaces of a producer's game
            return self._env.observation_space.sample(), 0, False, False, {MASK: self._mask}
