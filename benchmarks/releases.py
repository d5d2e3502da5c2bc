"""Seconds and steps to a score, beside an earlier release that is checked out in another folder.

Cheap tasks run to a confirmed target, by the learner's own clock. The slow ones follow slow.py. The
two releases take turns, since a busy machine starves the actors and their evaluations.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import brittle_tasks
import click
import slow_tasks
import torch
from harness import HERE, Result, Results, markdown, package, read_summary, trained
from slow_ours import run_ours

CHEAP = {"CartPole-v1": "CartPole-v1", "own_pole": "own_task:OwnPole"}
RACES = slow_tasks.RACES | {n: r for n, r in brittle_tasks.RACES.items() if "brittle" in n}
BY_STEPS = {
    "Pendulum-v1": (-200, 30_000),
    "MountainCarContinuous-v0": (90, 50_000),
    "LunarLanderContinuous-v3": (200, 100_000),
    "BipedalWalker-v3": (280, 200_000),
    "LunarLander-v3": (200, 500_000),
}
"""The score and the most steps, with the preset that an unknown env gets."""


def measure(task: str, seed: int, environment: dict[str, str]) -> Result:
    if task in RACES:
        return run_ours(RACES[task], seed, environment)
    target, steps = BY_STEPS.get(task, (475, 1_000_000))
    options = [f"--env={CHEAP.get(task, task)}", f"--seed={seed}", f"--max-steps={steps}"]
    options += [f"--target-return={target}"]
    options += ["--preset=vector"] * (task in BY_STEPS)
    with trained(*options, environment=environment) as folder:
        summary = read_summary(folder)
    figures = {"seconds": round(summary["train_seconds"], 2), "env_steps": summary["env_steps"]}
    return figures | {"reached": summary["reached_target"]}


def table(results: Results) -> str:
    rows = []
    for task in *CHEAP, *RACES, *BY_STEPS:
        runs = [results.having(task=task, release=name) for name in ("earlier", "this")]
        if all(runs):
            before, now = (median(run["seconds"] for run in own) for own in runs)
            missed = "/".join(str(sum(not run["reached"] for run in own)) for own in runs)
            steps = (f"{median(run['env_steps'] for run in own):,.0f}" for own in runs)
            rows.append([task, len(runs[1]), before, now, f"{now / before:.2f}", *steps, missed])
    heading = "Earlier, s", "This, s", "Ratio", "Earlier, steps", "This, steps", "Misses"
    return markdown(["Task", "Seeds", *heading], rows)


@click.command(help=__doc__)
@click.argument("earlier", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/releases.jsonl")
@click.option("--task", "tasks", multiple=True, default=[*CHEAP, *RACES, *BY_STEPS])
@click.option("--seed", "seeds", multiple=True, type=int, default=range(131, 134))
def main(earlier: Path, output: Path, tasks: list[str], seeds: list[int]) -> None:
    torch.set_num_threads(1)
    results = Results(output)
    with tempfile.TemporaryDirectory() as scratch:
        checkouts = {"earlier": earlier, "this": HERE.parent}
        releases = {name: package(path, Path(scratch, name)) for name, path in checkouts.items()}
        for seed, task in ((seed, task) for seed in seeds for task in tasks):
            for name, environment in releases.items():
                run = partial(measure, task, seed, environment)
                results.ensure(run, task=task, seed=seed, release=name)
    print(table(results))


if __name__ == "__main__":
    main()
