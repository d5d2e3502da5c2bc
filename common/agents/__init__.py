"""The algorithms, one file each. A new one gets a file here and a line in `AGENTS`."""

import textwrap
from importlib import import_module
from typing import TYPE_CHECKING, Any

from apex_mesh.common.base.errors import ConfigError, unknown
from apex_mesh.common.base.modules import find_class, module_of

if TYPE_CHECKING:
    from apex_mesh.common.rl.agent import Agent
    from apex_mesh.common.spaces.task import TaskSpec

AGENTS = {
    "apex": "apex.Apex",
    "dqn": "dqn.Dqn",
    "rainbow": "rainbow.Rainbow",
    "r2d2": "r2d2.R2d2",
    "rlsvi": "rlsvi.Rlsvi",
    "a3c": "a3c.A3c",
    "offpolicy-ac": "offpolicy_ac.OffPolicyAc",
    "dhc": "dhc.Dhc",
    "sac": "sac.Sac",
    "dpg": "dpg.Dpg",
    "ppo": "ppo.Ppo",
}
"""Each agent's module and class. They load on demand, as they import torch."""


def require_known(name: str) -> None:
    if module_of(name) is None and name not in AGENTS:
        raise unknown("agent", name, AGENTS)


def agent_class(name: str) -> "type[Agent[Any]]":
    if module_of(name) is not None:
        return find_class(name, import_module("apex_mesh.common.rl.agent").Agent)
    require_known(name)
    module, _, attribute = AGENTS[name].partition(".")
    found: type[Agent[Any]] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return found


def can_handle(name: str, actions: str) -> bool:
    handles = agent_class(name).handles
    return handles == actions or (handles == "composite" and actions != "team")


def require_handled(name: str, env: str, task: "TaskSpec") -> None:
    if not can_handle(name, kind := task.actions.kind):
        able = " or ".join(other for other in AGENTS if can_handle(other, kind))
        space = textwrap.shorten(str(task.action_space), 80)
        raise ConfigError(
            f"{env} has the {kind} actions {space}, which {name} cannot handle. Use --agent {able}."
        )
