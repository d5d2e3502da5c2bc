"""Whether reported scores hold: confirmed targets, and a task of pure noise.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

from functools import partial
from pathlib import Path

import click
import torch
from harness import Result, Results, markdown, read_summary, trained

from apex_mesh import evaluate


def target(seed: int) -> Result:
    with trained("--env=CartPole-v1", "--target-return=475", f"--seed={seed}") as folder:
        summary, fresh = read_summary(folder), evaluate(folder, 100, 1000 * seed)
    return {
        "Seconds": round(summary["train_seconds"], 2),
        "Reported": round(summary["best_return"], 1),
        "100 fresh episodes": fresh["mean_return"],
    }


def noise(seed: int) -> Result:
    with trained("--env=noise_task:Noise", "--max-updates=1500", f"--seed={seed}") as folder:
        summary = read_summary(folder)
    low, high = summary["best_interval"]
    return {"Reported": round(summary["best_return"], 2), "Interval holds 0": low <= 0 <= high}


PARTS = {"target": (target, 20), "noise": (noise, 10)}
"""Each with its number of seeds, which count from 101."""


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), default=list(PARTS))
def main(folder: Path, parts: list[str]) -> None:
    torch.set_num_threads(1)
    results = Results(folder / "trust.jsonl")
    for part in parts:
        measure, seeds = PARTS[part]
        for seed in range(101, 101 + seeds):
            results.ensure(partial(measure, seed), part=part, seed=seed)
        _, *names = (runs := results.having(part=part))[0]
        print(f"{part}\n\n{markdown(names, ([run[name] for name in names] for run in runs))}\n")


if __name__ == "__main__":
    main()
