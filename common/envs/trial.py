"""Tries what only evaluations will use, so that a mistake in it shows before training starts."""

from contextlib import closing
from typing import Any

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.settings import Config, EnvSettings
from apex_mesh.common.envs.checked import CheckedBatch
from apex_mesh.common.envs.patience import Patience
from apex_mesh.common.envs.probe import TRIES
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.worker import Worker


def try_evaluation_env(config: Config[Any], task: TaskSpec) -> None:
    """One step with `evaluation.kwargs` and the controller."""
    controller = config.run.controller
    for _ in range(TRIES):
        try:
            with closing(Worker(_Trial, config.evaluation_env)) as worker:
                worker.ask("play", task, controller)
                worker.answer_within(Patience(config.actor.hung_seconds).limit("start"))
            return
        except (ConfigError, RunError) as error:
            reason = error.message
    used = ["evaluation.kwargs"] * bool(config.evaluation.kwargs)
    used += ["the controller"] * bool(controller)
    raise ConfigError(f"Cannot evaluate with {' and '.join(used)}. {reason}")


class _Trial:
    """Lives in a worker."""

    def __init__(self, settings: EnvSettings) -> None:
        self._settings = settings

    def play(self, task: TaskSpec, controller: str | None) -> None:
        with closing(CheckedBatch(self._settings, task, 1, controller)) as env:
            env.reset(0)
            if controller:
                env.step(task.blank_actions(1))

    def close(self) -> None:
        """`play` has."""
