"""What actor-critics share: drawing actions from logits, and a critic's own optimiser."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from apex_mesh.common.base.settings import OptimizerName, OptimizerSettings, Section
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.rl.agent import Context

ILLEGAL_LOGIT = -1e9
"""Finite, so that an illegal action adds 0 to the entropy and not NaN."""


class CriticSettings(Section):
    critic_optimizer: OptimizerName | None = None
    """The critic's optimiser. Unset, it is `optimizer.name`."""
    critic_learning_rate: PositiveFloat | None = None
    """Unset, it is `optimizer.learning_rate`."""
    critic_weight_decay: NonNegativeFloat | None = None
    """Unset, it is `optimizer.weight_decay`."""

    def for_critic(self, optimizer: OptimizerSettings) -> OptimizerSettings:
        own = {
            "name": self.critic_optimizer,
            "learning_rate": self.critic_learning_rate,
            "weight_decay": self.critic_weight_decay,
            "warmup": 0,
        }
        return optimizer.model_copy(update={k: v for k, v in own.items() if v is not None})


def masked_log_softmax(logits: Tensor, legal: Tensor | None) -> Tensor:
    return (logits if legal is None else logits.where(legal, ILLEGAL_LOGIT)).log_softmax(-1)


def sample_actions(probs: Array, context: Context) -> Array:
    """For each env an action drawn by its probability, or the likeliest for greedy play."""
    if context.exploration is None:
        return np.asarray(probs.argmax(1))
    sums = probs.cumsum(1)
    # In (0, total], so that an action of probability 0 is never drawn.
    marks = (1 - context.rng.random((len(sums), 1), np.float32)) * sums[:, -1:]
    return np.asarray((sums >= marks).argmax(1))
