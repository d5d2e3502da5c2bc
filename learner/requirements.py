"""Refuses constraints and rules for actions that a run could not keep."""

import time
from collections import deque
from contextlib import closing
from typing import Any

from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.constraints import Constraint
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.batch import RandomController, Rule
from apex_mesh.common.envs.controller import UsersRule
from apex_mesh.common.episodes.play import open_pool, play
from apex_mesh.common.protocol.messages import Episode
from apex_mesh.common.spaces.task import TaskSpec

LOOKS, MOST_SECONDS = (1, 50, 2000), 60
"""Ever longer beginnings of episodes are searched for the constraints' keys."""


def refuse_unusable(config: Config[Any], task: TaskSpec) -> None:
    if not (what := "--constraint" if task.constraints else "[actions]" if task.rules else None):
        return
    if task.constraints and not agent_class(config.agent.name).takes_constraints:
        raise ConfigError(f"{config.agent.name} takes no constraints. Use sac, apex or ppo.")
    if task.agents or task.actions.kind == "team" or task.vector_size > 1:
        raise ConfigError(f"{what} is for a single env with one agent.")
    if config.run.demonstrations:
        raise ConfigError(f"{what} does not go with --demonstrations, whose steps ignore it.")
    if task.rules and task.rules.locks_choices and task.masked:
        raise ConfigError("The env's action mask could forbid a choice that [actions] holds.")


def refuse_other_rules(task: TaskSpec, source: TaskSpec) -> None:
    if task.action_rules != source.action_rules:
        raise ConfigError("--init-from needs the [actions] of its run, since the policy sees them.")


def require_reported(config: Config[Any], task: TaskSpec) -> None:
    keys, seen = {Constraint.parse(text).key for text in task.constraints}, list[Episode]()
    name, deadline = config.run.controller, time.monotonic() + MOST_SECONDS
    rules: list[Rule] = [UsersRule(name), RandomController] if name else [RandomController]
    reported, looks = set[str](), [(steps, rule) for steps in LOOKS for rule in rules]
    with closing(open_pool(config, config.env, task, 1)) as pool:
        for steps, rule in looks:
            for ended in play(
                pool, rule, deque([0]), steps, None, lambda: time.monotonic() > deadline
            ):
                seen += ended
            if keys <= (reported := {key for episode in seen for key in episode.info_totals}):
                return
    known = ", ".join(map(repr, sorted(reported))) or "none"
    raise ConfigError(
        f"The env's info has no number {min(keys - reported)!r}. Its numbers are: {known}."
    )
