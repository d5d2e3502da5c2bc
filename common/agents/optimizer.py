"""One gradient step: clipping, learning-rate milestones, and a guard against NaN."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from apex_mesh.common.config import OptimizerSettings
from apex_mesh.common.errors import RunError

MAX_SKIPS_IN_A_ROW = 100


class Optimizer(nn.Module):
    """A module, so that its moments and counts are part of the agent's `state_dict`.

    The parameters become views of one vector. For a small network the cost of a step lies in
    the number of tensors, and this makes that number one. Do not move them to a device later.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], settings: OptimizerSettings) -> None:
        super().__init__()
        self.settings = settings
        self.weights = [parameter for parameter in parameters if parameter.requires_grad]
        self.vector = nn.utils.parameters_to_vector(self.weights).detach()
        nn.utils.vector_to_parameters(self.vector, self.weights)
        self.rule = _make_rule([self.vector], settings)
        self.steps = self.skipped = self.skipped_in_a_row = 0

    def step(self, loss: Tensor) -> dict[str, Tensor | float]:
        """Descend `loss`, unless its gradient is not finite. Returns metrics."""
        settings = self.settings
        passed = sum(self.steps >= milestone for milestone in settings.milestones)
        rate = settings.learning_rate * settings.milestone_factor**passed
        parts = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts])
        norm = float(torch.linalg.vector_norm(gradient))
        self.steps += 1
        if math.isfinite(norm):
            if norm > settings.max_grad_norm:
                gradient *= settings.max_grad_norm / norm
            self.vector.grad, self.rule.param_groups[0]["lr"] = gradient, rate
            self.rule.step()
            self.skipped_in_a_row = 0
        else:
            self._skip()
        return {"grad_norm": norm, "learning_rate": rate, "skipped_updates": self.skipped}

    def _skip(self) -> None:
        self.skipped += 1
        self.skipped_in_a_row += 1
        if self.skipped_in_a_row >= MAX_SKIPS_IN_A_ROW:
            raise RunError(
                f"Training diverged: {MAX_SKIPS_IN_A_ROW} gradients in a row were not finite. "
                "Lower optimizer.learning_rate, or scale the env's rewards and observations."
            )

    def get_extra_state(self) -> dict[str, Any]:
        moments = {str(index): state for index, state in self.rule.state_dict()["state"].items()}
        return {"steps": self.steps, "skipped": self.skipped, "moments": moments}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Rates and decays are not restored: a resumed run takes them from its settings."""
        self.steps, self.skipped = state["steps"], state["skipped"]
        moments = {int(index): saved for index, saved in state["moments"].items()}
        self.rule.load_state_dict(self.rule.state_dict() | {"state": moments})


def _make_rule(weights: list[Tensor], settings: OptimizerSettings) -> torch.optim.Optimizer:
    shared: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    momentum, decay = settings.betas
    match settings.name:
        case "adam" | "adamw":
            adam = torch.optim.Adam if settings.name == "adam" else torch.optim.AdamW
            return adam(weights, betas=settings.betas, eps=settings.eps, fused=True, **shared)
        case "rmsprop":
            return torch.optim.RMSprop(
                weights, alpha=decay, eps=settings.eps, centered=True, **shared
            )
        case "sgd":
            return torch.optim.SGD(weights, momentum=momentum, **shared)
