"""What an `Interpreter` does for a policy, in tensor operations and for one env."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from apex_mesh.common.protocol.layout import Column
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.structure import members_of, nested
from apex_mesh.common.spaces.task import TaskSpec

CONTROLLER_ACTION = "controller_action"


def controller_column(task: TaskSpec) -> Column:
    """An action of one array keeps its shape. Those of a Dict or a Tuple lie end to end."""
    if members_of(space := task.action_space):
        return Column(dtype="float32", shape=(task.values.layout.count,))
    return Column(
        dtype="float32" if isinstance(space, spaces.Box) else "int64", shape=space.shape or ()
    )


def resting_values(task: TaskSpec) -> Array:
    """The run's constant baseline, or else the action that is nearest to doing nothing."""
    constant = task.baseline and task.baseline.constant
    return task.values.held(np.array(constant or np.zeros_like(task.values.low)))


class Corrections(nn.Module):
    """`ActionValues` and `Correction`. Values are float32."""

    def __init__(self, task: TaskSpec) -> None:
        super().__init__()
        self.task, values = task, task.values
        self.count, self.layout = values.continuous, (layout := values.layout)
        places = [np.arange(leaf.entries.start, leaf.entries.stop) for leaf in layout.leaves]
        self.order = torch.tensor(np.concatenate(places).argsort())
        self.low, self.high, self.offset = (
            torch.tensor(array).float() for array in (values.low, values.high, values.offset)
        )
        self.whole, self.part_of = torch.tensor(values.whole), torch.tensor(layout.part_of)
        self.first_of = torch.tensor(layout.starts[layout.part_of])
        self.choice = torch.arange(len(layout.part_of)) - self.first_of
        self.constant = torch.tensor(resting_values(task)).float()
        if own := task.correction:
            self.spans, self.reach = (
                torch.tensor(own.spans).float(),
                torch.tensor(own.reach).float(),
            )

    def base(self, given: dict[str, Tensor]) -> Tensor:
        """Where a controller's action is absent or not finite, the constant stands in."""
        if CONTROLLER_ACTION not in given:
            return self.constant
        offered = self.of(given[CONTROLLER_ACTION])
        return self.held(offered.where((offered.abs() < torch.inf).all(), self.constant))

    def of(self, action: Any) -> Tensor:
        return (
            torch.cat([a.flatten().float() for a in tree_leaves(action)])[self.order] - self.offset
        )

    def held(self, values: Tensor) -> Tensor:
        return values.round().where(self.whole, values).clamp(self.low, self.high)

    def features(self, values: Tensor) -> Tensor:
        if not len(self.choice):
            return values
        chosen = values[self.count :][self.part_of] == self.choice
        return torch.cat([values[: self.count], chosen.float()])

    def mask(self, base: Tensor, flags: Tensor) -> Tensor:
        follows = base[self.count :][self.part_of].long()
        return flags[self.first_of + _swapped(self.choice, follows)]

    def corrected(self, base: Tensor, scores: Tensor, chosen: Tensor) -> Tensor:
        """`chosen` has the values that the agent's own choices would stand for."""
        count, parts = self.count, []
        if count:
            warped = self.reach * scores[:count]
            parts.append(base[:count] + self.spans * warped.sinh())
        if len(self.choice):
            parts.append(_swapped(chosen[count:], base[count:]))
        return self.held(torch.cat(parts))

    def action(self, values: Tensor) -> Any:
        values, arrays = values + self.offset, []
        for leaf in self.layout.leaves:
            dtype = getattr(torch, leaf.space.dtype.name)
            arrays.append(values[leaf.entries].reshape(leaf.space.shape).to(dtype))
        return nested(self.layout.space, iter(arrays))


def _swapped(choices: Tensor, follows: Tensor) -> Tensor:
    return follows.where(choices == 0, choices * (choices != follows))
