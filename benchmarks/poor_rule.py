"""Steps to a score from a rule that only does nothing, which must not cap the result.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

from functools import partial
from pathlib import Path
from typing import Any

import click
import gymnasium as gym
import numpy as np
from harness import HERE, Result, Results, markdown, read_summary, trained

TASKS = {
    "Pendulum-v1": (-200, 30_000),
    "LunarLander-v3": (200, 400_000),
    "LunarLanderContinuous-v3": (200, 100_000),
}
"""The score, and the most steps."""


def nothing(observation: Any, info: Any, env: gym.Env[Any, Any]) -> Any:
    return np.zeros_like(env.action_space.sample())[()]


def measure(task: str, seed: int) -> Result:
    target, steps = TASKS[task]
    options = f"--env={task}", "--preset=vector", "--controller=poor_rule:nothing", f"--seed={seed}"
    with trained(*options, f"--target-return={target}", f"--max-steps={steps}") as folder:
        summary = read_summary(folder)
    return {name: summary[name] for name in ("reached_target", "env_steps", "best_return")}


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/poor_rule.jsonl")
@click.option("--task", "tasks", multiple=True, type=click.Choice(TASKS), default=list(TASKS))
@click.option("--seed", "seeds", multiple=True, type=int, default=range(101, 104))
def main(output: Path, tasks: list[str], seeds: list[int]) -> None:
    results = Results(output)
    for seed, task in ((seed, task) for seed in seeds for task in tasks):
        results.ensure(partial(measure, task, seed), task=task, seed=seed)
    rows = (run.values() for task in tasks for run in results.having(task=task))
    print(markdown(["Task", "Seed", "Reached", "Steps", "Return"], rows))


if __name__ == "__main__":
    main()
