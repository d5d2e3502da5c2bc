"""Checks that this machine has the learner's env, and the same code of the user's."""

from typing import Any

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.sources import Digests, differing
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.workers.examination import examine


def require_same_env(code: Digests, agent: Agent[Any], stop: Stop) -> None:
    found = examine(agent.config.env, False, agent.config.actor.hung_seconds, list(code), stop)
    for name in "observation_space", "action_space":
        if (here := getattr(found.task, name)) != (there := getattr(agent.task, name)):
            raise _turned_away(f"its env has the {name} {here}, and the learner's has {there}")
    if modules := differing(code, found.code):
        raise _turned_away(f"its module {modules[0]!r} differs from the learner's")


def _turned_away(reason: str) -> ConfigError:
    return ConfigError(f"This actor cannot join the run: {reason}.")
