"""Runs with constraints and no weights, scored on fresh episodes beside any rule.

`reactor` and `glucose` need the environment of `make field`. Each result is saved as it comes, and
a second call goes on where the first stopped.
"""

import os
from functools import partial
from pathlib import Path

import click
from harness import HERE, Result, Results, evaluate, markdown, read_summary, trained

SCALES = 0.001, 1, 1000
"""Of the throttle's cost. The seeds take them in turn."""
THROTTLES = {"apex": (20_000, "false"), "sac": (8000, "true"), "ppo": (60_000, "false")}
"""Each agent's steps, and whether its action is continuous."""
PLANTS = {
    "building": ["--config=../examples/building.toml", "--max-steps=80000"],
    "reactor": [
        *("--env=field_tasks:watched_reactor", "--controller=field_tasks:ConcentrationPi"),
        *("--constraint=temperature.mean<=324.5", "--max-steps=6000"),
    ],
    "glucose": [
        *("--env=field_tasks:watched_glucose", "--controller=field_tasks:basal_and_correction"),
        *("--constraint=low.mean<=0.01", "--max-steps=19200"),
    ],
}
TASKS = [*(f"throttle-{agent}" for agent in THROTTLES), *PLANTS]
EPISODES = {"building": 200, "reactor": 50, "glucose": 50}


def options_for(task: str, seed: int) -> list[str]:
    if task in PLANTS:
        return PLANTS[task]
    agent, scale = task.removeprefix("throttle-"), SCALES[seed % len(SCALES)]
    steps, dial = THROTTLES[agent]
    own = (
        f"--set=env.kwargs={{dial={dial}, scale={scale}}}",
        f"--constraint=wear.mean<={0.3 * scale}",
    )
    return ["--env=support.limited:Throttle", f"--agent={agent}", f"--max-steps={steps}", *own]


def measure(task: str, seed: int) -> Result:
    with trained(*options_for(task, seed), f"--seed={seed}") as folder:
        score = evaluate(folder, f"--episodes={EPISODES.get(task, 500)}", "--seed=5000")
        seconds = round(read_summary(folder)["train_seconds"])
    kept = "mean_return", "baseline", "constraints", "controller_return", "difference_interval"
    rules = score.get("controller_score", {}).get("constraints")
    return {name: score.get(name) for name in kept} | {"controller": rules, "seconds": seconds}


def table(results: Results) -> str:
    def row(run: Result) -> list[object]:
        bounds = (f"{c['constraint']}: {c['value']:.4g}, {c['holds']}" for c in run["constraints"])
        rule = f"{run['controller_return']:.4g}" if run["controller"] else ""
        return [run["task"], run["seed"], f"{run['mean_return']:.4g}", rule, "; ".join(bounds)]

    runs = (run for task in TASKS for run in results.having(task=task))
    return markdown(["Task", "Seed", "Return", "The rule's", "Constraints"], map(row, runs))


@click.command(help=__doc__)
@click.argument(
    "output", type=click.Path(path_type=Path), default=HERE / "results/constraints.jsonl"
)
@click.option("--task", "tasks", multiple=True, type=click.Choice(TASKS), default=TASKS)
@click.option("--seed", "seeds", multiple=True, type=int, default=range(141, 146))
def main(output: Path, tasks: list[str], seeds: list[int]) -> None:
    homes = [os.environ.get("PYTHONPATH"), *(str(HERE.parent / f) for f in ("tests", "examples"))]
    os.environ["PYTHONPATH"], results = os.pathsep.join(filter(None, homes)), Results(output)
    for seed, task in ((seed, task) for seed in seeds for task in tasks):
        results.ensure(partial(measure, task, seed), task=task, seed=seed)
    print(table(results))


if __name__ == "__main__":
    main()
