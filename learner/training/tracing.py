"""An update as one graph of tensor operations, whose inputs are the batch and the agent's state."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from apex_mesh.common.rl.agent import Tensors

aten = torch.ops.aten


def memory_of(agent: nn.Module) -> list[Tensor]:
    """Each block of its state once, as a vector. Agents with equal settings have the same order."""
    blocks: dict[int, Tensor] = {}
    for module in agent.modules():
        own = *module.parameters(False), *module.buffers(False), *vars(module).values()
        for tensor in own:
            if isinstance(tensor, Tensor) and tensor.numel():
                block = tensor.new_empty(0).set_(tensor.untyped_storage())
                blocks.setdefault(block.data_ptr(), block)
    return list(blocks.values())


def trace(learn: Callable[[Tensors], Tensor], batch: Tensors, agent: nn.Module) -> fx.GraphModule:
    """Makes one update. The graph takes the batch's tensors, and then `memory_of(agent)`."""
    from torch.fx.experimental.proxy_tensor import make_fx

    def of_tensors(*tensors: Tensor) -> Tensor:
        return learn(dict(zip(batch, tensors, strict=True)))

    bound, memory = make_fx(of_tensors)(*batch.values()), memory_of(agent)
    places = {block.data_ptr(): place for place, block in enumerate(memory, len(batch))}

    def unbound(*inputs: Tensor) -> Any:
        class WithStateAsInput(fx.Interpreter):
            def get_attr(self, target: Any, *_: Any) -> Tensor:
                held: Tensor = self.fetch_attr(target)
                if not held.numel():
                    return torch.empty(held.shape, dtype=held.dtype)
                block, start = (
                    inputs[places[held.untyped_storage().data_ptr()]],
                    held.storage_offset(),
                )
                return block[start : start + held.numel()].view(held.shape)

        return (WithStateAsInput(bound).run(*inputs[: len(batch)]),)

    with torch.no_grad():
        return make_fx(unbound, _SIMPLER, "fake")(*batch.values(), *memory)


def _adam(decoupled: bool) -> Callable[..., None]:
    """The compiler cannot see into torch's fused kernel, and fuses this with its neighbours."""

    def step(*lists: Sequence[Tensor], lr: Tensor, beta1: float, beta2: float, **own: Any) -> None:
        (weights,), (gradient,), (mean,), (square,), _, (steps,) = lists
        taken, decay = 1 - own["found_inf"], own["weight_decay"]
        factors = 1 / own["grad_scale"], 1 / (1 - beta2**steps), lr / (1 - beta1**steps), lr * decay
        # Stacked, they are worked out once, and not again for every few weights.
        taken, shrink, unbias, rate, fade = torch.stack([taken, *factors])
        gradient = (gradient * shrink).nan_to_num(0.0)
        if decoupled:
            weights.mul_(1 - taken * fade)
        else:
            gradient = gradient + decay * weights
        mean.lerp_(gradient, taken * (1 - beta1))
        square.lerp_(gradient.square(), taken * (1 - beta2))
        weights.sub_(taken * rate * mean / ((square * unbias).sqrt() + own["eps"]))

    return step


def _product(left: Tensor, right: Tensor) -> Any:
    """One with a side of 1 is cheaper as part of the loops around it."""
    if min(right.shape[1:]) > 1:
        return NotImplemented
    return (left[..., None] * right[:, None]).sum(2)


_SIMPLER: dict[Any, Callable[..., Any]] = {
    aten._fused_adam_.tensor_lr: _adam(decoupled=False),
    aten._fused_adamw_.tensor_lr: _adam(decoupled=True),
    aten.baddbmm.default: lambda bias, left, right: bias + left.bmm(right),
    aten.bmm.default: _product,
}
