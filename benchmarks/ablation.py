"""What the aids to exploration are worth: scores after a fixed number of steps, with each one off.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

from functools import partial
from pathlib import Path
from statistics import fmean

import click
import torch
from harness import HERE, Result, Results, markdown, trained

from apex_mesh import evaluate

STEPS = {
    "MountainCar-v0": 20_000,
    "FrozenLake8x8-v1": 20_000,
    "Acrobot-v1": 8000,
    "CartPole-v1": 6000,
    "LunarLander-v3": 25_000,
}
"""About where learning shows, so that a change of speed does too."""
VARIANTS = {
    "all": [],
    "no state_noise": ["--set=agent.state_noise=0"],
    "no novelty_bonus": ["--set=agent.novelty_bonus=0"],
    "no widen_unpaid": ["--set=agent.widen_unpaid=false"],
}


def measure(task: str, variant: str, seed: int) -> Result:
    options = f"--env={task}", "--preset=vector", f"--max-steps={STEPS[task]}", f"--seed={seed}"
    with trained(*options, *VARIANTS[variant]) as folder:
        return {"return": round(evaluate(folder, 50)["mean_return"], 3)}


def table(results: Results) -> str:
    def cell(task: str, variant: str) -> str:
        returns = [run["return"] for run in results.having(task=task, variant=variant)]
        return f"{fmean(returns):.3g} ({len(returns)})" if returns else ""

    return markdown(["Task", *VARIANTS], ([t, *(cell(t, v) for v in VARIANTS)] for t in STEPS))


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/ablation.jsonl")
@click.option("--task", "tasks", multiple=True, type=click.Choice(STEPS), default=list(STEPS))
@click.option("--seed", "seeds", multiple=True, type=int, default=range(101, 104))
def main(output: Path, tasks: list[str], seeds: list[int]) -> None:
    torch.set_num_threads(1)
    results = Results(output)
    for seed, task, variant in ((s, t, v) for s in seeds for t in tasks for v in VARIANTS):
        results.ensure(partial(measure, task, variant, seed), task=task, variant=variant, seed=seed)
    print(table(results))


if __name__ == "__main__":
    main()
