"""Rainbow (Hessel et al. 2018): distributional, double, dueling, n-step Q-learning.

It learns the distribution of returns over a fixed set of atoms, and explores through noise on its
weights, whose size it learns too.
"""

from itertools import pairwise
from typing import Annotated, Self

import torch
from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor, nn
from torch.nn.functional import linear

from apex_mesh.common.base.settings import Config
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.precision import full_precision
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.q_learning import QAgent, best_legal
from apex_mesh.common.rl.transitions import ValueSettings
from apex_mesh.common.rl.value_losses import cross_entropy, greedy_action, project
from apex_mesh.common.rl.windows import push_frame
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec


class RainbowSettings(ValueSettings):
    atoms: Annotated[int, Field(ge=2)] = 51
    """Evenly spaced returns that the distribution is over."""
    value_min: float = -10.0
    """The lowest atom. The atoms must span the discounted returns, in scaled reward."""
    value_max: float = 10.0
    """The highest atom."""
    noise: NonNegativeFloat = 0.1
    """The size of the weights' noise at the start, sigma0."""

    @model_validator(mode="after")
    def _atoms_ascend(self) -> Self:
        if self.value_min >= self.value_max:
            raise ValueError(f"value_min ({self.value_min}) must be below value_max")
        return self


class NoisyLinear(nn.Linear):
    """A layer with factorised Gaussian noise, drawn afresh for each row of each call.

    The noise is never stored, so loading weights cannot freeze it. In eval mode there is none.
    """

    def __init__(self, inputs: int, outputs: int, noise: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_noise = nn.Parameter(torch.full_like(self.weight, noise / inputs**0.5))
        self.bias_noise = nn.Parameter(torch.full_like(self.bias, noise / inputs**0.5))

    def forward(self, inputs: Tensor) -> Tensor:
        mean = super().forward(inputs)
        if not self.training:
            return mean
        sizes = [self.in_features, self.out_features]
        normal = torch.randn(len(inputs), sum(sizes), device=inputs.device)
        into, out = normal.abs().sqrt_().copysign_(normal).split(sizes, dim=1)
        return torch.addcmul(mean, out, linear(inputs * into, self.weight_noise, self.bias_noise))


class NoisyStream(nn.Module):
    def __init__(self, widths: list[int], outputs: int, noise: float) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(NoisyLinear(*pair, noise) for pair in pairwise(widths))
        self.output = NoisyLinear(widths[-1], outputs, noise)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.hidden:
            features = layer(features).relu_()
        with full_precision(features.device):
            logits: Tensor = self.output(features.float())
        return logits


class Distributions(nn.Module):
    """Frame stacks to the logits of each action's return, as [batch, actions, atoms]."""

    support: Tensor

    def __init__(self, task: TaskSpec, config: Config[RainbowSettings]) -> None:
        super().__init__()
        settings, self.torso = config.agent, Torso(task, config.network)
        support = torch.linspace(settings.value_min, settings.value_max, settings.atoms)
        self.register_buffer("support", support, persistent=False)

        widths = [self.torso.width, *config.network.streams]
        self.value = NoisyStream(widths, settings.atoms, settings.noise)
        self.advantage = NoisyStream(widths, task.actions.count * settings.atoms, settings.noise)

    def forward(self, frames: Tensor) -> Tensor:
        features = self.torso(frames)
        advantage = self.advantage(features).unflatten(1, (-1, len(self.support)))
        logits: Tensor = self.value(features)[:, None] + advantage - advantage.mean(1, keepdim=True)
        return logits

    def mean(self, logits: Tensor) -> Tensor:
        return (logits.softmax(-1) * self.support).sum(-1)


class Rainbow(QAgent[RainbowSettings]):
    Settings = RainbowSettings
    policy: Distributions

    def __init__(self, config: Config[RainbowSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        self.window = Window(history=config.network.frames - 1, lookahead=self.settings.n_step)
        self.policy = Distributions(self.task, config)

    @torch.inference_mode()
    def act(self, step: Arrays, state: Array, context: Context) -> Decision:
        if self.policy.training != (noisy := context.exploration is not None):
            self.policy.train(noisy)
        stack = push_frame(state, step)
        q = self.policy.mean(self.policy(self.tensor(stack))).numpy(force=True)
        return Decision(best_legal(q, step.get(MASK)), stack, {})

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy.mean(self.policy(seen["frames"])), memory

    def learn(self, batch: Tensors) -> UpdateResult:
        policy, settings = self.policy, self.settings
        with torch.no_grad():
            best = greedy_action(policy.mean(policy(batch["end_frames"])), batch.get("end_legal"))
            target = project(
                shifted=batch["reward"] + batch["discount"] * policy.support,
                mass=_of_action(self.target(batch["end_frames"]), best).softmax(1),
                low=settings.value_min,
                high=settings.value_max,
            )
        logits = _of_action(policy(batch["frames"]), batch["action"])  # [batch, atoms]
        losses = cross_entropy(target=target, log_probs=logits.log_softmax(1))
        loss = (batch["weights"] * losses).mean()
        metrics = {
            "loss": loss.detach(),
            "q": policy.mean(logits.detach()).mean(),
            "edge_mass": (target[:, 0] + target[:, -1]).mean(),
        }
        return UpdateResult(metrics | self.optimizer.step(loss), losses.detach())


def _of_action(logits: Tensor, action: Tensor) -> Tensor:
    """[batch, actions, atoms] at `action` [batch, 1], as [batch, atoms]."""
    return logits.gather(1, action[..., None].expand(-1, -1, logits.shape[2]))[:, 0]
