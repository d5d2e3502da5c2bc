"""Plays greedy episodes, for evaluation during training and for `apex eval`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.envs.tally import Tally
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.rl.acting import ALL, Acting
from apex_mesh.common.rl.agent import Agent, Context


class Episodes(NamedTuple):
    """The results of an evaluation, with an entry for each episode."""

    returns: list[float]
    steps: list[int]
    successes: list[bool]
    """Empty if the env never says. An episode that is cut off has failed."""
    tallies: list[Tally]


def play_episodes(
    agent: Agent[Any],
    envs: EnvBatch,
    episodes: int,
    seed: int,
    on_step: Callable[[], object] = lambda: None,
) -> Episodes:
    """Episodes are played in rounds, each to its end.

    Taking the first to finish instead would favour short ones.
    """
    context = Context(np.random.default_rng(seed))
    returns, steps = np.zeros(episodes), np.zeros(episodes, int)
    successes: list[bool | None] = [None] * episodes
    tallies: list[Tally] = [{} for _ in range(episodes)]
    for done in range(0, episodes, envs.size):
        step, acting = envs.reset(seed + done), Acting(agent, envs.size)
        playing = np.arange(envs.size) < episodes - done
        for _ in range(agent.config.evaluation.max_steps):
            on_step()
            action = acting.choose(ALL, step, context).actions
            step, live = envs.step(action, playing), np.flatnonzero(playing)
            returns[done + live] += step["reward"][live]
            steps[done + live] += 1
            for env in live[step["last"][live]].tolist():
                playing[env], successes[done + env] = False, envs.successes[env]
                tallies[done + env] = envs.tallies[env]
            if not playing.any():
                break
        for env in np.flatnonzero(playing).tolist():  # these were cut off
            tallies[done + env] = envs.tallies[env]
    require_finite_returns(agent, returns)
    said = any(success is not None for success in successes)
    outcomes = list(map(bool, successes)) if said else []
    return Episodes(returns.tolist(), steps.tolist(), outcomes, tallies)


def require_finite_returns(agent: Agent[Any], returns: Array | float) -> None:
    if not np.isfinite(returns).all():
        raise RunError(f"{agent.config.env.id} paid a reward that is NaN or infinite.")
