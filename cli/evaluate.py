"""`apex eval`."""

import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch

from apex_mesh.cli.video import film
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.tables import Tables
from apex_mesh.common.envs.batch import make_batch
from apex_mesh.common.policy import load_agent
from apex_mesh.common.runs.episodes import play_episodes
from apex_mesh.common.runs.folder import RunFolder


def score_run(
    run_dir: Path, episodes: int, seed: int, changes: Tables, video: Path | None
) -> dict[str, Any]:
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):  # an env may print
        agent = load_agent(RunFolder(run_dir), changes)
        if video:
            film(agent, seed, video)
            print(f"Wrote {video}.")
        env, size = agent.config.env, min(episodes, agent.config.evaluation.envs)
        with closing(make_batch(env, agent.task, size)) as envs:
            returns, steps, successes = play_episodes(agent, envs, episodes, seed)
    if not np.isfinite(returns).all():
        raise RunError(f"{env.id} paid a reward that is NaN or infinite.")
    return {
        "env": env.id,
        "mean_return": fmean(returns),
        "interval": confidence_interval(returns) if episodes > 1 else None,
        "mean_steps": fmean(steps),
        "success_rate": fmean(successes) if successes else None,
        "returns": returns,
    }


def confidence_interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean.

    With t = sqrt(n - 1) tan(angle), the angle's density is proportional to cos(angle)^(n - 2).
    """
    count, angles = len(values), np.linspace(0, np.pi / 2, 100_001)
    mass = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (count - 2))
    t = (count - 1) ** 0.5 * np.tan(np.interp(0.95 * mass[-1], mass, angles[1:]))
    margin = float(t) * stdev(values) / count**0.5
    return fmean(values) - margin, fmean(values) + margin


def describe(score: dict[str, Any]) -> str:
    returns, interval, success = score["returns"], score["interval"], score["success_rate"]
    parts = [f"{score['env']}: mean return {score['mean_return']:.5g}"]
    if interval:
        parts.append("95% confidence interval {:.5g} to {:.5g}".format(*interval))
        parts.append(f"{len(returns)} episodes from {min(returns):.5g} to {max(returns):.5g}")
    parts.append(f"{score['mean_steps']:.4g} steps each")
    return ", ".join(parts + ([] if success is None else [f"{success:.1%} successful"]))
