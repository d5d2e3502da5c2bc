"""All that an agent of your own may rely on. docs/extending.md explains it."""

from apex_mesh.common.base.settings import AgentSettings
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.optimizer import Optimizer
from apex_mesh.common.nn.targets import copy_weights, frozen_copy
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.rl.agent import Agent, Context, Decision, Lesson
from apex_mesh.common.rl.transitions import ValueSettings, transitions
from apex_mesh.common.rl.windows import push_frame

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
