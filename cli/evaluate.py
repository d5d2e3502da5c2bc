"""`apex eval`, and `evaluate` for programs."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from apex_mesh.cli.video import film
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.tables import merge, nest
from apex_mesh.common.envs.pool import make_batch
from apex_mesh.common.policy import load_agent
from apex_mesh.common.runs.episodes import play_episodes
from apex_mesh.common.runs.folder import RunFolder


def evaluate(
    run_dir: str | PathLike[str],
    episodes: int = 20,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    video: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Score a run's best policy, and return what `apex eval --json` prints.

    `settings`, such as `{"env.kwargs.agents": 16}`, lie over the run's own.
    """
    if episodes < 1 or seed < 0:
        raise ConfigError(f"episodes must be 1 or more and seed 0 or more, not {episodes}, {seed}.")
    changes = merge(*(nest(key, value) for key, value in (settings or {}).items()))
    agent = load_agent(RunFolder(Path(run_dir)), changes)
    if video:
        film(agent, seed, Path(video))
    env, size = agent.config.env, agent.config.evaluation.envs
    size = min(episodes, max(size, agent.config.actor.envs) if env.isolate else size)
    size = min(size, agent.config.run.envs or size)
    with closing(make_batch(env, agent.task, size)) as envs:
        returns, steps, successes = play_episodes(agent, envs, episodes, seed)
    return {
        "env": env.id,
        "mean_return": fmean(returns),
        "interval": confidence_interval(returns) if episodes > 1 else None,
        "mean_steps": fmean(steps),
        "success_rate": fmean(successes) if successes else None,
        "returns": returns,
    }


def confidence_interval(values: Sequence[float]) -> list[float]:
    """Student's 95% interval for the mean."""
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5
    return [fmean(values) - margin, fmean(values) + margin]


def describe(score: dict[str, Any]) -> str:
    returns, interval, success = score["returns"], score["interval"], score["success_rate"]
    parts = [f"{score['env']}: mean return {score['mean_return']:.5g}"]
    if interval:
        parts.append("95% confidence interval {:.5g} to {:.5g}".format(*interval))
        parts.append(f"{len(returns)} episodes from {min(returns):.5g} to {max(returns):.5g}")
    parts.append(f"{score['mean_steps']:.4g} steps each")
    return ", ".join(parts + ([] if success is None else [f"{success:.1%} successful"]))
