"""Steps to a score with a simulator that fails once in 300 steps, beside one that never does.

Each failure is an exception, an abort, a hang or a NaN, at random. Snapshots are scored on the
sound env, by the method of slow.py. Each result is saved as it comes.
"""

import os
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import fmean

import click
import psutil
import torch
from brittle_tasks import RACES
from harness import HERE, Result, Results, markdown
from slow_ours import run_ours

MARK = "BRITTLE_RUN"


def run(task: str, seed: int) -> Result:
    os.environ[MARK] = mark = secrets.token_hex(8)  # all that the run starts inherit it
    result, left = run_ours(RACES[task], seed), 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            left += process.environ().get(MARK) == mark
    return result | {"processes_left": left}


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/brittle.jsonl")
@click.option("--seed", "seeds", multiple=True, type=int, default=range(101, 104))
def main(output: Path, seeds: list[int]) -> None:
    torch.set_num_threads(1)
    results, rows = Results(output), []
    for seed in seeds:
        for task in RACES:
            results.ensure(partial(run, task, seed), task=task, seed=seed)
    for task in RACES:
        runs = results.having(task=task)
        means = (f"{fmean(run[name] for run in runs):,.0f}" for name in ("env_steps", "seconds"))
        sums = (sum(run[name] for run in runs) for name in ("reached", "processes_left"))
        rows.append([task, *means, *sums])
    print(markdown(["Task", "Env steps", "Seconds", "Reached", "Processes left"], rows))


if __name__ == "__main__":
    main()
