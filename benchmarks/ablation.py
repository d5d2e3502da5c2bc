"""What the aids to exploration are worth: scores after a fixed number of steps, with each one off.

`door` needs the package minigrid. Each result is saved as it comes, and a second call goes on where
the first stopped.
"""

from functools import partial
from pathlib import Path

import click
import torch
from harness import HERE, Result, Results, markdown, trained

from apex_mesh import evaluate

TASKS = {
    "car": ("--env=MountainCar-v0", "--preset=vector", "--max-steps=20000"),
    "door": (
        *("--env=minigrid:MiniGrid-DoorKey-5x5-v0", "--max-steps=20000"),
        "--set=env.wrappers=['minigrid.wrappers:ImgObsWrapper']",
    ),
}
"""Each ends about where learning shows, so that a change of speed does too."""
OFF = {"car": ("state_noise=0",), "door": ("widen_unpaid=false",)}
"""The aids that can matter to each."""


def measure(task: str, off: str, seed: int) -> Result:
    with trained(*TASKS[task], f"--seed={seed}", *[f"--set=agent.{off}"] * bool(off)) as folder:
        return {"return": round(evaluate(folder, 50)["mean_return"], 3)}


def table(results: Results) -> str:
    def cell(task: str, off: str) -> str:
        return ", ".join(f"{run['return']:.3g}" for run in results.having(task=task, off=off))

    rows = ([task, off, cell(task, ""), cell(task, off)] for task in TASKS for off in OFF[task])
    return markdown(["Task", "Aid", "With", "Without"], rows)


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/ablation.jsonl")
@click.option("--task", "tasks", multiple=True, type=click.Choice(TASKS), default=list(TASKS))
@click.option("--seed", "seeds", multiple=True, type=int, default=range(101, 104))
def main(output: Path, tasks: list[str], seeds: list[int]) -> None:
    torch.set_num_threads(1)
    results = Results(output)
    for seed, task, off in ((s, t, off) for s in seeds for t in tasks for off in ("", *OFF[t])):
        results.ensure(partial(measure, task, off, seed), task=task, off=off, seed=seed)
    print(table(results))


if __name__ == "__main__":
    main()
