"""State-dependent exploration (Rückstieß et al. 2008), here added to action values.

Random actions cancel out within a few steps. A random linear function of the observation, kept for
a while, is a policy in its own right, and so finds what takes a sustained effort, such as a swing.
"""

from typing import NamedTuple, Self

import numpy as np

from apex_mesh.common.protocol.wire import Array

MEAN_STEPS = 100
"""How long an env keeps its function on average, and over how many steps `spread` is averaged."""


class NoiseState(NamedTuple):
    """What each env carries from step to step, as [envs]."""

    seed: Array
    """It stands for the env's function, whose weights could be many."""
    spread: Array
    """The recent standard deviation of the values over the actions, which is the noise's unit."""

    @classmethod
    def initial(cls, envs: int) -> Self:
        return cls(np.zeros(envs, np.int64), np.zeros(envs))


def state_noise(
    *, q: Array, inputs: Array, first: Array, state: NoiseState, rng: np.random.Generator
) -> tuple[Array, NoiseState]:
    """spread * (b + W x / sqrt(D)), as [envs, actions], for standardised `inputs` x [envs, D].

    W and b are standard normal, and are drawn anew at the start of an episode and at random.
    """
    renewed = first | (rng.random(len(q)) < 1 / MEAN_STEPS)
    seed = np.where(renewed, rng.integers(2**62, size=len(q)), state.seed)
    spread = q.std(1)
    spread = np.where(state.spread > 0, state.spread + (spread - state.spread) / MEAN_STEPS, spread)
    features = np.column_stack([np.ones(len(q)), inputs / inputs.shape[1] ** 0.5])
    noise = [
        np.random.default_rng(own).standard_normal((q.shape[1], len(x))) @ x
        for own, x in zip(seed.tolist(), features, strict=True)
    ]
    return spread[:, None] * np.array(noise), NoiseState(seed, spread)
