"""Plays greedy episodes, for evaluation during training and for `apex eval`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from apex_mesh.common.agents.interface import Agent, Context
from apex_mesh.common.envs.batch import EnvBatch


def play_episodes(
    agent: Agent[Any],
    envs: EnvBatch,
    episodes: int,
    seed: int,
    on_step: Callable[[], object] = lambda: None,
) -> list[float]:
    """The return of each episode.

    Episodes are played in rounds, each to its end. Taking the first to finish instead would
    favour short ones.
    """
    context = Context(np.random.default_rng(seed))
    returns: list[float] = []
    while len(returns) < episodes:
        count = min(envs.size, episodes - len(returns))
        step, state = envs.reset(seed + len(returns)), agent.initial_state(envs.size)
        playing, totals = np.arange(envs.size) < count, np.zeros(envs.size)
        for _ in range(agent.config.evaluation.max_steps):
            on_step()
            action, state, _ = agent.act(step, state, context)
            step = envs.step(action, playing)
            totals[playing] += step["reward"][playing]
            playing &= ~step["last"]
            if not playing.any():
                break
        returns += totals[:count].tolist()
    return returns
