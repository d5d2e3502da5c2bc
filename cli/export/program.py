"""A whole policy as one module: from an observation to an action that the env takes."""

from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from apex_mesh.cli.export.selectors import selector_for
from apex_mesh.common.protocol.layout import Column, Columns
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.structure import leaves_of


def input_columns(agent: Agent[Any]) -> Columns:
    """The program's arguments, in order."""
    task, actions, frames = agent.task, agent.task.actions, agent.config.network.frames
    noise = Column(dtype="float32", shape=(*actions.column.shape, actions.count))
    known = task.step_columns | {"noise": noise}
    columns = {"observation": task.flat_observation} | {
        name: known[name] for name in agent.score_inputs
    }
    if task.masked:
        columns[MASK] = Column(dtype="bool", shape=actions.mask_shape)
    if remembered := (frames - 1) * task.flat_observation.size + prod(agent.memory_shape):
        columns["state"] = Column(dtype="float32", shape=(2 + remembered,))
    return columns


def output_names(agent: Agent[Any]) -> list[str]:
    """The program's results, in order, with each array of a Dict or Tuple action apart."""
    actions = [name for name, _ in leaves_of(agent.task.action_space, "action")]
    return actions + ["next_state"] * ("state" in input_columns(agent))


class Program(nn.Module):
    """Its state holds whether the episode is under way, the last action, frames and memory.

    So a state of zeros starts an episode.
    """

    def __init__(self, agent: Agent[Any]) -> None:
        super().__init__()
        self.agent, self.columns = agent.requires_grad_(False), input_columns(agent)
        self.selector = selector_for(agent.task.actions)
        self.eval()

    def forward(self, *inputs: Tensor) -> Any:
        given, agent = dict(zip(self.columns, inputs, strict=True)), self.agent
        newest, older = given["observation"].float()[None], agent.config.network.frames - 1
        sizes = [1, 1, older * newest.numel(), prod(agent.memory_shape)]
        under_way, last_action, past, memory = given.get("state", torch.zeros(2)).split(sizes)
        frames = newest
        if older:
            past = past.view(older, *newest.shape[1:]).where(under_way[0] > 0, newest)
            frames = torch.cat([past, newest])
        is_bytes = agent.task.observation.dtype == "uint8" and not agent.task.by_part
        seen = {name: given[name][None] for name in agent.score_inputs} | {
            "frames": (frames.to(torch.uint8) if is_bytes else frames)[None],
            "first": under_way == 0,
            "last_action": last_action.long(),
        }
        scores, memory = agent.score_actions(seen, memory.view(1, *agent.memory_shape))
        action, number = self.selector(scores[0], given.get(MASK))
        if "state" not in given:
            return action
        parts = [torch.ones(1), number.float()]
        parts += [part for part in (frames[1:], memory) if part.numel()]
        return action, torch.cat([part.flatten() for part in parts])
