"""When `Policy.act` declines, in tensor operations."""

import torch
from torch import Tensor, nn

from apex_mesh.cli.export.corrections import CONTROLLER_ACTION
from apex_mesh.common.rl.agent import Tensors
from apex_mesh.common.spaces.input_range import NOT_FINITE, OUT_OF_RANGE, InputRange
from apex_mesh.common.spaces.task import TaskSpec


class InputGuard(nn.Module):
    """Gives finite inputs, the reason to decline or 0, and whether the baseline is to act."""

    def __init__(self, task: TaskSpec, seen: InputRange | None) -> None:
        super().__init__()
        self.has_baseline, shape = task.baseline is not None, task.flat_observation.shape
        self.needs_controller = bool(task.controller and task.baseline) and (
            task.shows_baseline or bool(task.baseline and task.baseline.alone)
        )
        arrays = [*seen.limits, seen.middle] if seen else [-torch.inf, torch.inf, 0.0]
        self.lowest, self.highest, self.middle = (
            torch.tensor(array).reshape(shape if seen else ()) for array in arrays
        )

    def forward(self, given: Tensors) -> tuple[Tensors, Tensor, Tensor]:
        observation = given["observation"].float()
        own = {"observation": observation.where(is_finite := _finite(observation), self.middle)}
        is_sound, has_other = is_finite.all(), torch.tensor(self.has_baseline)
        if "reward" in given:
            own["reward"] = given["reward"].where(is_finite := _finite(given["reward"]), 0.0)
            is_sound = is_sound & is_finite
        if CONTROLLER_ACTION in given:
            is_offered = _finite(given[CONTROLLER_ACTION].float()).all()
            has_other = has_other | is_offered
            is_sound = is_sound & is_offered if self.needs_controller else is_sound
        is_far = ((observation < self.lowest) | (observation > self.highest)).any()
        reason = torch.where(is_sound, is_far.long() * OUT_OF_RANGE, NOT_FINITE)
        return given | own, reason, ~is_sound | (is_far & has_other)


def _finite(values: Tensor) -> Tensor:
    return values.abs() < torch.inf
