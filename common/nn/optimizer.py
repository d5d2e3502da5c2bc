"""One gradient step: clipping, learning-rate milestones, loss scaling, and a guard against NaN.

Every decision is made by tensor operations, so a step never waits for a GPU and a CUDA graph can
replay it.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from apex_mesh.common.base.settings import OptimizerSettings
from apex_mesh.common.nn.precision import full_precision

FIRST_LOSS_SCALE, MOST_LOSS_SCALE = 2.0**14, 2.0**24
LOSS_SCALE_GROWTH = 2 ** (1 / 2000)


def trainable(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    return [parameter for parameter in parameters if parameter.requires_grad]


def flat_gradient(loss: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """It is returned and not accumulated, so there is nothing to clear."""
    with full_precision(loss.device):
        parts = torch.autograd.grad(loss, weights, materialize_grads=True)
    # In torch 2.7, the zeros for a weight that the loss does not use require a gradient.
    return torch.cat([part.flatten() for part in parts]).detach()


def _in_float16(device: torch.device) -> bool:
    kind = device.type
    return torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.float16


class Optimizer(nn.Module):
    """A module, so that its moments and counts are part of the agent's `state_dict`.

    The parameters become views of one vector. For a small network the cost of a step lies in
    the number of tensors, and this makes that number one. Do not move them to a device later.
    """

    mean: Tensor
    square: Tensor
    steps: Tensor
    """Those that were not skipped."""
    loss_scale: Tensor
    """Keeps small gradients from vanishing in float16. An overflow halves it."""

    def __init__(self, parameters: Iterable[nn.Parameter], settings: OptimizerSettings) -> None:
        super().__init__()
        self.settings = settings
        self.weights = trainable(parameters)
        self.vector = vector = nn.utils.parameters_to_vector(self.weights).detach()
        nn.utils.vector_to_parameters(vector, self.weights)
        self.register_buffer("mean", torch.zeros_like(vector))
        self.register_buffer("square", torch.zeros_like(vector))
        self.register_buffer("steps", vector.new_zeros(()))
        self.register_buffer("loss_scale", vector.new_tensor(FIRST_LOSS_SCALE))
        self._first_rate = vector.new_tensor(settings.learning_rate)
        self._milestones = vector.new_tensor(settings.milestones)

    def step(self, loss: Tensor) -> dict[str, Tensor]:
        """Descend `loss`, unless its gradient is not finite. Returns metrics."""
        return self.descend(self.gradient(loss))

    def gradient(self, loss: Tensor) -> Tensor:
        if not _in_float16(loss.device):
            return flat_gradient(loss, self.weights)
        return flat_gradient(loss * self.loss_scale, self.weights).div_(self.loss_scale)

    def descend(self, gradient: Tensor, rate_factor: Tensor | None = None) -> dict[str, Tensor]:
        settings = self.settings
        norm = torch.linalg.vector_norm(gradient)
        skip = (norm - norm).nan_to_num_(1.0)  # 1 for NaN and infinity, else 0
        if _in_float16(gradient.device):
            self.loss_scale.mul_(torch.where(skip > 0, 0.5, LOSS_SCALE_GROWTH))
            self.loss_scale.clamp_(1, MOST_LOSS_SCALE)
        rate = self._first_rate if rate_factor is None else self._first_rate * rate_factor
        if settings.warmup:
            rate = rate * (self.steps / settings.warmup).clamp_(max=1) ** 3
        if settings.milestones:
            rate = rate * settings.milestone_factor ** (self.steps >= self._milestones).sum()
        rule = {"sgd": self._sgd, "rmsprop": self._rmsprop}.get(settings.name, self._adam)
        rule(gradient, (norm / settings.max_grad_norm).clamp_(min=1), rate, skip)
        return {"grad_norm": norm, "learning_rate": rate}

    def _adam(self, gradient: Tensor, excess: Tensor, rate: Tensor, skip: Tensor) -> None:
        settings = self.settings
        adam(
            params=[self.vector],
            grads=[gradient],
            exp_avgs=[self.mean],
            exp_avg_sqs=[self.square],
            max_exp_avg_sqs=[],
            state_steps=[self.steps],
            fused=True,
            grad_scale=excess,
            found_inf=skip,
            decoupled_weight_decay=settings.name == "adamw",
            amsgrad=False,
            beta1=settings.betas[0],
            beta2=settings.betas[1],
            lr=rate,
            weight_decay=settings.weight_decay,
            eps=settings.eps,
            maximize=False,
        )

    def _sgd(self, gradient: Tensor, excess: Tensor, rate: Tensor, skip: Tensor) -> None:
        momentum = self.settings.betas[0]
        sgd(
            params=[self.vector],
            d_p_list=[gradient],
            momentum_buffer_list=[self.mean if momentum else None],
            fused=True,
            grad_scale=excess,
            found_inf=skip,
            weight_decay=self.settings.weight_decay,
            momentum=momentum,
            lr=rate,  # type: ignore[arg-type]
            dampening=0.0,
            nesterov=False,
            maximize=False,
        )
        self.steps += 1 - skip

    def _rmsprop(self, gradient: Tensor, excess: Tensor, rate: Tensor, skip: Tensor) -> None:
        """Written out, as torch's centred RMSprop takes the root of a variance that rounding can
        make negative: in torch 2.13, with the Ape-X paper's values, a constant gradient gave NaN
        weights at step 262. It also cannot skip a step without asking the host.
        """
        settings, taken, decay = self.settings, 1 - skip, self.settings.betas[1]
        gradient = (gradient / excess).nan_to_num_(0.0)
        gradient.add_(self.vector, alpha=settings.weight_decay)
        self.mean.lerp_(gradient, taken * (1 - decay))
        self.square.lerp_(gradient.square(), taken * (1 - decay))
        variance = self.square.addcmul(self.mean, self.mean, value=-1).clamp_(min=0)
        self.vector.addcmul_(gradient / variance.sqrt_().add_(settings.eps), rate * taken, value=-1)
        self.steps += taken
