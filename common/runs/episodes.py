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

MOST_ATTEMPTS = 100
_Episode = tuple[float, int, bool | None, Tally]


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

    Taking the first to finish instead would favour short ones. One whose env fails is played again.
    """
    context = Context(np.random.default_rng(seed))
    played: dict[int, _Episode] = {}
    for done in range(0, episodes, envs.size):
        wanted = np.arange(envs.size) < episodes - done
        for attempt in range(MOST_ATTEMPTS):
            first = seed_after_failures(seed + done, attempt)
            for env, episode in _round(agent, envs, wanted, first, context, on_step).items():
                played[done + env] = episode
            if not (wanted := wanted & envs.failed).any():
                break
        else:
            raise RunError(
                f"The env failed before an episode's end {MOST_ATTEMPTS} times in a row. Shorter "
                "episodes would get there more often: set evaluation.max_steps."
            )
    returns, steps, successes, tallies = zip(*(played[n] for n in range(episodes)), strict=True)
    said = any(success is not None for success in successes)
    outcomes = list(map(bool, successes)) if said else []
    return Episodes(list(returns), list(steps), outcomes, list(tallies))


def seed_after_failures(seed: int, failures: int) -> int:
    """An episode that has failed twice may be bound to, so another takes its place."""
    return seed + 10**7 * max(0, failures - 1)


def _round(
    agent: Agent[Any],
    envs: EnvBatch,
    wanted: Array,
    seed: int,
    context: Context,
    on_step: Callable[[], object],
) -> dict[int, _Episode]:
    step, acting, playing = envs.reset(seed), Acting(agent, envs.size), wanted.copy()
    returns, steps = np.zeros(envs.size), np.zeros(envs.size, int)
    played: dict[int, _Episode] = {}

    def note(env: int, success: bool | None) -> None:
        played[env] = float(returns[env]), int(steps[env]), success, envs.tallies[env]

    for _ in range(agent.config.evaluation.max_steps):
        on_step()
        step = envs.step(acting.choose(ALL, step, context).actions, playing)
        returns[playing] += step["reward"][playing]
        steps += playing
        for env in np.flatnonzero(playing & step["last"]).tolist():
            playing[env] = False
            note(env, envs.successes[env])
        if not playing.any():
            break
    for env in np.flatnonzero(playing).tolist():  # these were cut off
        note(env, None)
    return played
