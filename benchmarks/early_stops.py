"""Whether a run that is stopped early ever hands over a policy that is worse than its rule.

It needs the environment of `make field`. Each run's limit lies between 500 steps and the task's
budget, evenly by logarithm. Each result is saved as it comes, and a second call goes on from there.
"""

from functools import partial
from pathlib import Path
from random import Random

import click
from field_tasks import TASKS
from harness import HERE, Result, Results, evaluate, markdown, trained

NAMES, FEWEST_STEPS = ("stock", "motor", "reactor"), 500


def measure(name: str, seed: int) -> Result:
    task = TASKS[name]
    steps = round(FEWEST_STEPS * (task.steps / FEWEST_STEPS) ** Random(seed).random())
    options = f"--env=field_tasks:{name}", f"--controller=field_tasks:{task.rule}"
    with trained(*options, f"--max-steps={steps}", f"--seed={seed}") as folder:
        score = evaluate(folder, "--episodes=50", "--seed=5000")
    return {"steps": steps} | {key: score[key] for key in ("baseline", "difference_interval")}


def table(results: Results) -> str:
    def row(name: str) -> list[object]:
        runs = results.having(task=name)
        lows, highs = ([run["difference_interval"][end] for run in runs] for end in (0, 1))
        kept = sum(run["baseline"] for run in runs)
        return [name, len(runs), kept, sum(x > 0 for x in lows), sum(x < 0 for x in highs)]

    return markdown(["Simulator", "Runs", "The rule", "Better", "Worse"], map(row, NAMES))


@click.command(help=__doc__)
@click.argument(
    "output", type=click.Path(path_type=Path), default=HERE / "results/early_stops.jsonl"
)
@click.option("--seed", "seeds", multiple=True, type=int, default=range(201, 231))
def main(output: Path, seeds: list[int]) -> None:
    results = Results(output)
    for seed in seeds:
        name = NAMES[seed % len(NAMES)]
        results.ensure(partial(measure, name, seed), task=name, seed=seed)
    print(table(results))


if __name__ == "__main__":
    main()
