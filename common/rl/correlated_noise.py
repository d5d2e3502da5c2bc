"""Action noise that is correlated in time (Eberhard et al. 2023).

Fresh noise in each step cancels out before a slow system responds. Noise that persists finds what
takes a sustained push. Each single draw is still standard normal, so the policy stays the same.
"""

import numpy as np

from apex_mesh.common.protocol.wire import Array


def next_noise(*, noise: Array, steps: Array, first: Array, rng: np.random.Generator) -> Array:
    """An Ornstein-Uhlenbeck step for [envs, entries], whose correlation time is `steps` [envs].

    1 step is white noise, and each episode starts afresh.
    """
    kept = np.where(first, 0, 1 - 1 / steps)[:, None]
    moved: Array = kept * noise + np.sqrt(1 - kept**2) * rng.standard_normal(noise.shape)
    return moved.astype(np.float32)
