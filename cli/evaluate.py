"""`apex eval`."""

import sys
from collections.abc import Iterable
from contextlib import closing, redirect_stdout
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import torch

from apex_mesh.common.envs.batch import make_batch
from apex_mesh.common.episodes import play_episodes
from apex_mesh.common.folder import RunFolder
from apex_mesh.common.policy import load_agent
from apex_mesh.common.settings import merge, parse_assignment


def score_run(run_dir: Path, episodes: int, seed: int, changes: Iterable[str]) -> dict[str, Any]:
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):  # an env may print
        agent = load_agent(RunFolder(run_dir), merge(*map(parse_assignment, changes)))
        env, size = agent.config.env, min(episodes, agent.config.evaluation.envs)
        with closing(make_batch(env, agent.task, size)) as envs:
            returns, steps, successes = play_episodes(agent, envs, episodes, seed)
    return {
        "env": env.id,
        "mean_return": fmean(returns),
        "mean_steps": fmean(steps),
        "success_rate": fmean(successes) if successes else None,
        "returns": returns,
    }


def describe(score: dict[str, Any]) -> str:
    returns, success = score["returns"], score["success_rate"]
    return (
        f"{score['env']}: mean return {score['mean_return']:.5g} in {len(returns)} episodes "
        f"(deviation {pstdev(returns):.4g}, from {min(returns):.5g} to {max(returns):.5g}), "
        f"{score['mean_steps']:.4g} steps each"
    ) + ("" if success is None else f", {success:.1%} successful")
