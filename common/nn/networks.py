"""A torso with a head, as several agents use them."""

from torch import nn

from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.heads import Dueling, stream
from apex_mesh.common.spaces.task import TaskSpec


class FeedForward(nn.Sequential):
    """Frame stacks to [batch, outputs], such as the values of actions."""

    torso: Torso

    def __init__(self, task: TaskSpec, settings: NetworkSettings, outputs: int) -> None:
        super().__init__()
        self.torso = Torso(task, settings)
        self.head = stream([self.torso.width, *settings.streams], outputs)


class DuelingQ(nn.Sequential):
    """Frame stacks to values [batch, actions], through a dueling head."""

    torso: Torso

    def __init__(self, task: TaskSpec, settings: NetworkSettings) -> None:
        super().__init__()
        self.torso = Torso(task, settings)
        self.head = Dueling([self.torso.width, *settings.streams], task.actions.count)
