"""Tries what only evaluations will use, so that a mistake in it shows before training starts."""

import traceback
from contextlib import closing
from typing import Any

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.pool import make_batch
from apex_mesh.common.envs.task import TaskSpec

TRIES = 3
"""A simulator may fail now and then."""


def try_evaluation_env(config: Config[Any], task: TaskSpec) -> None:
    """One step with `evaluation.kwargs` and the controller."""
    controller = config.run.controller
    for _ in range(TRIES):
        try:
            with closing(make_batch(config.evaluation_env, task, 1, controller)) as env:
                env.reset(0)
                if controller:
                    env.step(task.blank_actions(1))
            return
        except (ConfigError, RunError) as error:
            reason = error.message
        except Exception:
            reason = traceback.format_exc(limit=-3).rstrip()
    used = ["evaluation.kwargs"] * bool(config.evaluation.kwargs)
    used += ["the controller"] * bool(controller)
    raise ConfigError(f"Cannot evaluate with {' and '.join(used)}. {reason}")
