"""All that an agent of your own may rely on. docs/extending.md explains it."""

from apex_mesh.common.agents.interface import Agent, Context, Decision, Lesson
from apex_mesh.common.agents.networks import Torso, copy_weights, frozen_copy
from apex_mesh.common.agents.optimizer import Optimizer
from apex_mesh.common.agents.transitions import ValueSettings, transitions
from apex_mesh.common.agents.windows import push_frame
from apex_mesh.common.config import AgentSettings
from apex_mesh.common.layout import Window

__all__ = [
    "Agent",
    "AgentSettings",
    "Context",
    "Decision",
    "Lesson",
    "Optimizer",
    "Torso",
    "ValueSettings",
    "Window",
    "copy_weights",
    "frozen_copy",
    "push_frame",
    "transitions",
]
