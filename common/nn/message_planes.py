"""Messages that say where they come from, for teams whose views are centred on their members.

Attention tells a member what some neighbour thinks, and not which one. Here each message is drawn
into the receiver's view at its sender's cell, as further channels.
"""

from dataclasses import replace

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.spaces.task import TaskSpec


class MessagePlanes(nn.Module):
    def __init__(self, task: TaskSpec, channels: int) -> None:
        super().__init__()
        if "offsets" not in task.step_columns or len(task.view.shape) != 3:
            raise ConfigError(
                "agent.message_planes needs views of [channels, height, width], and the field "
                "`offsets` in the observation."
            )
        self.say = nn.Linear(task.view.size, channels)
        nn.init.normal_(self.say.weight, std=0.3)
        own, *self.sides = task.view.shape
        shape = task.observation.shape[0], own + channels, *self.sides
        fields = dict(task.observation_space.items())  # type: ignore[attr-defined]
        fields["views"] = spaces.Box(-np.inf, np.inf, shape)
        self.task = replace(task, observation_space=spaces.Dict(fields))
        """With the views that the messages make."""

    def forward(self, views: Tensor, senders: Tensor, heard: Tensor, offsets: Tensor) -> Tensor:
        """Planes for `views` [members, channels, *sides], from `senders` [members, k] among them.

        `heard` is [members, k], and `offsets` [members, k, 2]. One outside the view is not drawn.
        """
        (height, width), messages = self.sides, self.say(views.flatten(1))
        row, column = offsets[..., 0].long() + height // 2, offsets[..., 1].long() + width // 2
        heard = heard & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        said = messages.index_select(0, senders.flatten()).view(*senders.shape, -1)
        said = (said * heard[..., None]).transpose(1, 2)
        cells = ((row * width + column) * heard)[:, None].expand_as(said)
        planes = said.new_zeros(*messages.shape, height * width).scatter_add(2, cells, said)
        return torch.unflatten(planes, 2, self.sides)
