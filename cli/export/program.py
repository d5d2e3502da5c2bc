"""A whole policy as one module: from an observation to an action that the env takes."""

from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from apex_mesh.cli.export.corrections import CONTROLLER_ACTION, Corrections, controller_column
from apex_mesh.cli.export.input_guard import InputGuard
from apex_mesh.cli.export.rules import TensorGuard
from apex_mesh.cli.export.selectors import selector_for
from apex_mesh.common.protocol.layout import Column, Columns
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.structure import leaves_of


def input_columns(agent: Agent[Any], offered: bool = False) -> Columns:
    """The program's arguments, in order. A controller's action may be `offered` to any policy."""
    task, actions = agent.task, agent.task.actions
    noise = Column(dtype="float32", shape=(*actions.column.shape, actions.count))
    known = task.step_columns | {"noise": noise}
    columns = {"observation": task.flat_observation} | {
        name: known[name] for name in agent.score_inputs
    }
    if task.masked:
        columns[MASK] = Column(dtype="bool", shape=actions.mask_shape)
    if offered:
        columns[CONTROLLER_ACTION] = Column(dtype="float32", shape=(task.values.layout.count,))
    elif task.controller:
        columns[CONTROLLER_ACTION] = controller_column(task)
    if (remembered := sum(_state_sizes(agent))) or task.clock:
        columns["state"] = Column(dtype="float32", shape=(2 + remembered,))
    return columns


def _state_sizes(agent: Agent[Any]) -> list[int]:
    """Of the older frames, the memory, the action that the policy sees, and the guard."""
    task, older = agent.task, agent.config.network.frames - 1
    frame = (task.flat_observation if task.by_part else task.observation).size
    guarded = 2 * len(task.rules.dwell) + 1 if task.rules else 0
    return [
        older * frame,
        prod(agent.memory_shape),
        task.shows_action and task.values.width,
        guarded,
    ]


class Program(nn.Module):
    """Its state holds any clock or else 1, the last action, frames and memory.

    So a state of zeros starts an episode. If it is `guarded`, it also returns why it declined.
    """

    def __init__(self, agent: Agent[Any], guarded: bool = False, offered: bool = False) -> None:
        super().__init__()
        self.agent, self.columns = agent.requires_grad_(False), input_columns(agent, offered)
        self.selector = selector_for(agent.task.actions)
        self.corrections = Corrections(agent.task) if agent.task.interpreted or guarded else None
        self.input_guard = InputGuard(agent.task, agent.input_range) if guarded else None
        self.guard = TensorGuard(agent.task.rules) if agent.task.rules else None
        self.eval()

    @property
    def output_names(self) -> list[str]:
        """In order, with each array of a Dict or Tuple action apart."""
        names = [name for name, _ in leaves_of(self.agent.task.action_space, "action")]
        return (
            names
            + ["next_state"] * ("state" in self.columns)
            + ["declined"] * bool(self.input_guard)
        )

    def forward(self, *inputs: Tensor) -> Any:
        given, agent = dict(zip(self.columns, inputs, strict=True)), self.agent
        if self.input_guard:
            given, declined, hands_over = self.input_guard(given)
        newest, older = given["observation"].float()[None], agent.config.network.frames - 1
        state, sizes = given.get("state", torch.zeros(2)), [1, 1, *map(int, _state_sizes(agent))]
        under_way, last_action, past, memory, taken, guarded = state.split(sizes)
        task, own, mask = agent.task, self.corrections, given.get(MASK)
        if own:
            base = own.base(given) if task.controller else own.constant
            shown = [own.features(base)] if task.shows_baseline else []
            shown += [taken] * task.shows_action
            if guard := self.guard:
                shown += [guard.features(guarded)] * bool(task.shown_waits)
                mask = guard.flags(guarded) if guard.locks_choices else mask
            if shown := shown + ([under_way % task.clock / task.clock] if task.clock else []):
                newest = torch.cat([newest.flatten(), *shown])[None]
            mask = own.mask(base, mask) if task.correction and mask is not None else mask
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
        action, number = self.selector(scores[0], mask)
        if own:
            values = own.of(action)
            if task.baseline and task.baseline.alone:
                values = base
            elif task.correction:
                values = own.corrected(base, scores[0], values)
            if self.input_guard:
                values = own.base(given).where(hands_over, values)
            if guard:
                values, guarded = guard.allow(values, guarded, under_way > 0)
            action, taken = own.action(values), own.features(values) if task.shows_action else taken
        results = [action]
        if "state" in given:
            parts = [under_way % task.clock + 1 if task.clock else torch.ones(1), number.float()]
            parts += [part for part in (frames[1:], memory, taken, guarded) if part.numel()]
            results.append(torch.cat([part.flatten() for part in parts]))
        results += [declined] if self.input_guard else []
        return tuple(results) if len(results) > 1 else action
