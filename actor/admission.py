"""What an actor does to join from elsewhere: it checks its env and code, and sizes itself."""

import os
from pathlib import Path
from typing import Any

import psutil

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.machine import cores
from apex_mesh.common.base.modules import is_fmu
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.settings import ActionSettings
from apex_mesh.common.base.sources import differing
from apex_mesh.common.protocol.messages import RunSpec
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.sizing import useful_copies
from apex_mesh.common.workers.examination import examine


def admit(spec: RunSpec, agent: Agent[Any], stop: Stop, counts_steps: bool) -> int | None:
    """Returns the copies that suit its share of this machine, if that is left to it."""
    config, code = agent.config, spec.code
    if not (code or spec.actors_choose_copies):
        return None
    seconds, rules = config.actor.hung_seconds, ActionSettings(**agent.task.action_rules)
    found = examine(config.env, spec.actors_choose_copies, seconds, list(code), None, rules, stop)
    for name in "observation_space", "action_space":
        if (here := getattr(found.task, name)) != (there := getattr(agent.task, name)):
            raise _turned_away(f"its env has the {name} {here}, and the learner's has {there}")
    if names := differing(code, found.code):
        kind = "file" if is_fmu(names[0]) else "module"
        raise _turned_away(f"its {kind} {names[0]!r} differs from the learner's")
    if not found.profile:
        return None
    actors = max(1, actors_here())
    free_cores = min(cores(), (os.cpu_count() or 1) / actors)
    return useful_copies(found.profile, free_cores, counts_steps, actors)


def actors_here() -> int:
    """Those that this process can see, which in a container is itself."""
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    return sum(
        "python" in Path(words[0]).name.lower()
        and any(Path(word).name in ("apex-actor", "apex_mesh.actor") for word in words[1:4])
        for words in commands
        if words
    )


def _turned_away(reason: str) -> ConfigError:
    return ConfigError(f"This actor cannot join the run: {reason}.")
