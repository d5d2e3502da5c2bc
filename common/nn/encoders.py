"""From observations to features: input scaling, convolutions and the shared dense layers."""

from torch import Tensor, nn

from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.nn.convolutions import Convolutions
from apex_mesh.common.nn.custom_encoder import CustomEncoder
from apex_mesh.common.nn.heads import dense_layers
from apex_mesh.common.nn.parts_encoder import PartsEncoder
from apex_mesh.common.nn.precision import as_float
from apex_mesh.common.nn.standardize import Standardize, StandardizeWithChanges
from apex_mesh.common.spaces.task import TaskSpec


def image_scaling(task: TaskSpec, settings: NetworkSettings) -> Standardize | None:
    """For convolutions, which themselves scale only uint8."""
    unscaled = settings.standardize and task.view.dtype not in ("uint8", "bool")
    return Standardize(1) if unscaled else None


class Torso(nn.Module):
    """Frame stacks [batch, frames, ...] of the task's own dtype to features [batch, width]."""

    def __init__(self, task: TaskSpec, settings: NetworkSettings) -> None:
        super().__init__()
        shape, inputs = task.view.shape, settings.frames * task.view.size
        self.front: nn.Module
        self.contrast: Standardize | None = None
        if settings.custom:
            self.front = CustomEncoder(settings.custom, task, settings.frames)
            inputs = self.front.width
        elif task.by_part:
            self.front = PartsEncoder(task.parts.parts, settings)
            inputs = self.front.width
        elif settings.convolutions:
            self.front, self.contrast = Convolutions(shape, settings), image_scaling(task, settings)
            inputs = self.front.width
        elif settings.changes:
            self.front = StandardizeWithChanges(inputs)
        else:
            self.front = Standardize(inputs) if settings.standardize else nn.Flatten()
        widths = [inputs, *settings.hidden]
        self.layers = nn.Sequential(*dense_layers(widths, settings.layer_norm))
        self.width = widths[-1]

    @property
    def scaling(self) -> Standardize | PartsEncoder | None:
        return self.front if isinstance(self.front, Standardize | PartsEncoder) else self.contrast

    def fit(self, frames: Tensor) -> None:
        """Adapt the scaling of inputs to a batch."""
        if self.scaling is not None:
            self.scaling.fit(frames)

    def encode(self, frames: Tensor) -> Tensor:
        """The inputs of the dense layers."""
        if self.contrast is not None:
            frames = self.contrast(frames).view(frames.shape)
        inputs: Tensor = self.front(frames)
        return inputs if inputs.is_floating_point() else as_float(inputs)

    def forward(self, frames: Tensor) -> Tensor:
        features: Tensor = self.layers(self.encode(frames))
        return features
