"""Checks that this machine has the code and the env of a run that was started with --listen."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.probe import probe
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.runs.origin import OWN, origin


def require_same_version(learners: Mapping[str, str]) -> None:
    if learners[OWN] != version(OWN):
        raise _turned_away(f"it runs {OWN} {version(OWN)}, and the learner {learners[OWN]}")


def require_same_env(
    learners: Mapping[str, str], config: Config[Any], task: TaskSpec, stop: Stop
) -> None:
    own = probe(config.env, False, config.actor.hung_seconds, stop).task
    for name in "observation_space", "action_space":
        if (here := getattr(own, name)) != (there := getattr(task, name)):
            raise _turned_away(f"its env has the {name} {here}, and the learner's has {there}")
    for module, digest in origin(config).items():
        if digest != learners.get(module):
            raise _turned_away(
                f"the module {module!r} that it has loaded differs from the learner's"
            )


def _turned_away(reason: str) -> ConfigError:
    return ConfigError(f"This actor cannot join the run: {reason}.")
