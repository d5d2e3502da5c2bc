"""Slow transcriptions of formulas, which several tests compare against."""

from contextlib import suppress

import numpy as np


def slow_projection(shifted, mass, low, high):
    atoms = len(mass)
    out = np.zeros(atoms)
    for value, share in zip(shifted, mass, strict=True):
        position = (min(max(value, low), high) - low) / (high - low) * (atoms - 1)
        for i in range(atoms):
            out[i] += share * max(0, 1 - abs(position - i))
    return out


def plain_returns(policy, seeds, env=None):
    """What a user's own loop finds. An episode that raises keeps what it had earned."""
    env, returns = env or policy.make_env(), []
    for seed in seeds:
        (observation, info), total, over = env.reset(seed=seed), 0.0, False
        policy.reset()
        with suppress(ArithmeticError):
            while not over:
                observation, reward, *ending, info = env.step(policy.act(observation, info))
                total, over = total + reward, any(ending)
        returns.append(total)
    return returns
