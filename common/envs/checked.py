"""Envs whose exceptions and NaNs come out as an `EnvFailure`."""

import logging

from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batch import local_batch
from apex_mesh.common.envs.failures import EnvFailure, as_failure, failures_of
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.protocol.wire import Array, Arrays

log = logging.getLogger(__name__)


def require_finite_rows(step: Arrays, task: TaskSpec, env: str) -> Arrays:
    """A terminal observation is never valued, so an env that diverges may end on NaN."""
    for name, column in task.float_columns.items():
        if name not in step or column.is_finite(step[name]):
            continue
        if is_observation := name.endswith("obs"):
            whose = name.removesuffix("obs")
            step[name][step[whose + "terminal"] & step[whose + "last"]] = 0
        if not column.is_finite(step[name]):
            what = "showed an observation" if is_observation else "paid a reward"
            raise EnvFailure(f"{env} {what} that is NaN or infinite.")
    return step


class CheckedBatch(EnvBatch):
    """Owns a `local_batch`. After a failure, it is only good for closing."""

    def __init__(
        self,
        settings: EnvSettings,
        task: TaskSpec,
        size: int,
        controller: str | None = None,
        paired: bool = False,
    ) -> None:
        self._id, self._task = settings.id, task
        with failures_of(settings.id):
            self._envs = local_batch(settings, task, size, controller, paired)
        super().__init__(self._envs.size)
        self.levels = self._envs.levels

    def reset(self, seed: int) -> Arrays:
        with failures_of(self._id):
            return self._checked(self._envs.reset(seed))

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        try:  # a `with` would cost a microsecond in every step
            return self._checked(self._envs.step(actions, needed))
        except (Exception, SystemExit) as error:
            raise as_failure(error, self._id) from None

    def close(self) -> None:
        try:
            self._envs.close()
        except Exception as error:
            log.warning("In close(), %s", as_failure(error, self._id).message)

    def _checked(self, step: Arrays) -> Arrays:
        envs = self._envs
        self.successes, self.tallies, self.answering = envs.successes, envs.tallies, envs.answering
        return require_finite_rows(step, self._task, self._id)
