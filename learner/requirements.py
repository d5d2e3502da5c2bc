"""Refuses constraints and rules for actions that a run could not keep."""

import time
from collections import deque
from contextlib import closing
from difflib import get_close_matches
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
    if task.agents or task.actions.kind == "team":
        raise ConfigError(f"{what} is for an env with one agent.")
    if config.run.demonstrations:
        raise ConfigError(f"{what} does not go with --demonstrations, whose steps ignore it.")
    if task.rules and task.rules.locks_choices and task.masked:
        raise ConfigError("The env's action mask could forbid a choice that [actions] holds.")


def require_reported(config: Config[Any], task: TaskSpec) -> None:
    """A key may come only with an episode's end, so a long episode gets the benefit of doubt."""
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
    for key in sorted(keys - reported):
        if any(each.ending == "whole" for each in seen) or get_close_matches(key, reported):
            known = ", ".join(map(repr, sorted(reported))) or "none"
            raise ConfigError(f"The env's info has no number {key!r}. Its numbers are: {known}.")
