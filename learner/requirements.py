"""Refuses constraints and rules for actions that a run could not keep."""

from typing import Any

from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import Config
from apex_mesh.common.spaces.task import TaskSpec


def refuse_unusable(config: Config[Any], task: TaskSpec) -> None:
    if not (what := "--constraint" if task.constraints else "[actions]" if task.rules else None):
        return
    if task.constraints and not agent_class(config.agent.name).takes_constraints:
        raise ConfigError(f"{config.agent.name} takes no constraints. Use sac, apex or ppo.")
    if task.agents or task.actions.kind == "team" or task.vector_size > 1:
        raise ConfigError(f"{what} is for a single env with one agent.")
    if config.run.demonstrations and not config.run.has_a_log:
        raise ConfigError(
            f"{what} does not go with Minari --demonstrations, whose steps ignore it."
        )
    if task.rules and task.rules.locks_choices and task.masked:
        raise ConfigError("The env's action mask could forbid a choice that [actions] holds.")


def refuse_other_rules(task: TaskSpec, source: TaskSpec) -> None:
    if task.action_rules != source.action_rules:
        raise ConfigError("--init-from needs the [actions] of its run, since the policy sees them.")
