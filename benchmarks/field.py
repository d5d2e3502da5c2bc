"""Scores on simulators that others wrote, beside chance, a rule and Stable-Baselines3.

Every learner gets the same number of steps and no settings. Every score is from a plain loop over
the same episodes. Each result is saved as it comes, and a second call goes on where one stopped.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, closing
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import click
import field_tasks
import gymnasium as gym
import torch
from field_tasks import TASKS
from harness import HERE, Act, Result, Results, episode_return, markdown, read_summary

from apex_mesh import load_policy
from apex_mesh.common.envs.controller import UsersController

CHANCE, RULE, WITH_RULE, WITHOUT, PEER = SYSTEMS = "chance", "rule", "with-rule", "without", "sb3"
FIRST_EPISODE = 5000


def mean_return(task: str, env: Any, act: Act, reset: Callable[[], object] = dict) -> Result:
    totals = []
    for seed in range(FIRST_EPISODE, FIRST_EPISODE + TASKS[task].episodes):
        reset()
        if reseed := TASKS[task].reseed:
            reseed(env, seed)
        totals.append(episode_return(env, act, seed))
    return {"return": float(f"{fmean(totals):.5g}")}


def ours(task: str, seed: int, env: Any, options: list[str]) -> Result:
    command = [sys.executable, "-m", "apex_mesh.cli", "train", f"--env=field_tasks:{task}"]
    command += [f"--max-steps={TASKS[task].steps}", f"--seed={seed}", "--run-dir=run", *options]
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(HERE)])
    started, environment = time.monotonic(), os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.check_output(command, env=environment)
    seconds, summary = round(time.monotonic() - started), read_summary(Path("run"))
    policy = load_policy("run", env=env)
    figures = {"seconds": seconds} | {name: summary[name] for name in ("env_steps", "baseline")}
    return mean_return(task, env, policy.act, policy.reset) | figures


def peer(task: str, seed: int, env: Any) -> Result:
    """SAC for a Box and PPO otherwise, on flattened observations."""
    from stable_baselines3 import PPO, SAC

    flat = gym.wrappers.FlattenObservation(env)
    kind = SAC if isinstance(env.action_space, gym.spaces.Box) else PPO
    model = kind("MlpPolicy", flat, seed=seed, device="cpu").learn(TASKS[task].steps)
    return mean_return(task, flat, lambda seen, _: model.predict(seen, deterministic=True)[0][()])


def measure(task: str, system: str, seed: int) -> Result:
    rule = f"field_tasks:{TASKS[task].rule}"
    with (
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
        closing(getattr(field_tasks, task)()) as env,
    ):
        if system == CHANCE:
            env.action_space.seed(0)
            return mean_return(task, env, lambda *_: env.action_space.sample())
        if system == RULE:
            controller = UsersController(rule, env.action_space, env)
            return mean_return(task, env, controller.act, controller.reset)
        if system == PEER:
            return peer(task, seed, env)
        return ours(task, seed, env, [f"--controller={rule}"] * (system == WITH_RULE))


def table(results: Results) -> str:
    def cell(task: str, system: str) -> str:
        returns = [run["return"] for run in results.having(task=task, system=system)]
        count = f" ({len(returns)})" * (system not in (CHANCE, RULE))
        return f"{median(returns):,.4g}{count}" if returns else ""

    rows = ([t, f"{TASKS[t].steps:,}", *(cell(t, system) for system in SYSTEMS)] for t in TASKS)
    return markdown(["Simulator", "Steps", *SYSTEMS], rows)


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/field.jsonl")
@click.option("--task", "tasks", multiple=True, type=click.Choice(TASKS), default=list(TASKS))
@click.option("--system", "systems", multiple=True, type=click.Choice(SYSTEMS), default=SYSTEMS)
@click.option("--seed", "seeds", multiple=True, type=int, default=range(101, 104))
def main(output: Path, tasks: list[str], systems: list[str], seeds: list[int]) -> None:
    torch.set_num_threads(1)
    results = Results(output.absolute())
    for seed, task, system in ((s, t, y) for s in seeds for t in tasks for y in systems):
        lacks_rule = system in (RULE, WITH_RULE) and not TASKS[task].rule
        if not (lacks_rule or (system, task) == (PEER, "grid")):  # SB3 takes no Dict action
            own = {} if system in (CHANCE, RULE) else {"seed": seed}
            results.ensure(partial(measure, task, system, seed), task=task, system=system, **own)
    print(table(results))


if __name__ == "__main__":
    main()
