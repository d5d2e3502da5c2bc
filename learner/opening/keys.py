"""Makes sure that the env reports each number that a constraint bounds."""

import time
from collections import deque
from contextlib import closing
from typing import Any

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
