"""All that an agent of your own may rely on. docs/extending.md explains it."""

from apex_mesh.common.base.settings import AgentSettings, Config
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.optimizer import Optimizer, flat_gradient
from apex_mesh.common.nn.targets import copy_weights, frozen_copy
from apex_mesh.common.protocol.layout import Column, Columns, Window
from apex_mesh.common.protocol.wire import Arrays
from apex_mesh.common.rl.agent import Agent, Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.q_learning import epsilon_greedy
from apex_mesh.common.rl.transitions import ValueSettings, transitions
from apex_mesh.common.rl.value_losses import double_q_value, huber, max_q_value, td_error
from apex_mesh.common.rl.windows import push_frame
from apex_mesh.common.spaces.task import TaskSpec

__all__ = [
    "Agent",
    "AgentSettings",
    "Arrays",
    "Column",
    "Columns",
    "Config",
    "Context",
    "Decision",
    "Optimizer",
    "TaskSpec",
    "Tensors",
    "Torso",
    "UpdateResult",
    "ValueSettings",
    "Window",
    "copy_weights",
    "double_q_value",
    "epsilon_greedy",
    "flat_gradient",
    "frozen_copy",
    "huber",
    "max_q_value",
    "push_frame",
    "td_error",
    "transitions",
]
