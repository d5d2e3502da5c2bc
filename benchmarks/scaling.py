"""Seconds and steps to a score against the number of copies, beside SB3 and RLlib.

It follows the method of slow.py, and a run ends at its first hit. The peers have their defaults:
SB3's PPO with VecNormalize, its SAC for continuous actions, and RLlib's PPO. Each result is saved
as it comes, and a second call goes on where the first stopped. Run it with .venv/field's Python.
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import click
import torch
from harness import HERE, Result, Results, markdown, peer_result
from scaling_tasks import CAP_SECONDS, RACES
from slow import OURS, SEEDS
from slow_ours import run_ours

from apex_mesh.common.base.machine import cores

COPIES = 1, 4, 16, 64, 256
PEERS = {
    "sb3-ppo": ("slow_sb3.py", "sb3-ppo", "normalized"),
    "sb3-sac": ("slow_sb3.py", "sb3-sac", "defaults"),
    "rllib-ppo": ("slow_rllib.py", "defaults"),
}


def measure(system: str, task: str, copies: int, seed: int, cap: float, python: str) -> Result:
    if system == OURS:
        race = RACES[task]._replace(copies=copies, cap=cap, our_seconds=cap)
        return run_ours(race, seed, to_the_end=False) | {"cores": cores()}
    options = f"--seed={seed}", f"--copies={copies}", f"--cap={cap}"
    return peer_result(python, *PEERS[system], task, *options) | {"cores": cores()}


def table(results: Results) -> str:
    def cell(runs: list[Result]) -> str:
        if not runs:
            return ""
        seconds, steps = (median(run[name] for run in runs) for name in ("seconds", "env_steps"))
        is_miss = sum(run["reached"] for run in runs) <= len(runs) / 2
        return f"over {seconds:.0f} s" if is_miss else f"{seconds:.0f} s, {steps:,.0f} steps"

    rows = (
        [task, system, *(cell(results.having(task=task, system=system, copies=n)) for n in COPIES)]
        for task in RACES
        for system in (OURS, *PEERS)
        if results.having(task=task, system=system)
    )
    return markdown(["Task", "System", *map(str, COPIES)], rows)


def draw(results: Results, path: Path) -> None:
    """A miss is a hollow mark at its cap."""
    from matplotlib.figure import Figure

    axes = (figure := Figure((6, 3.6), layout="constrained")).subplots()
    for task in RACES:
        runs = sorted(results.having(task=task, system=OURS), key=lambda run: run["copies"])
        counts = sorted({run["copies"] for run in runs})
        medians = [median(run["seconds"] for run in runs if run["copies"] == n) for n in counts]
        (line,) = axes.loglog(counts, medians, label=task)
        for run in runs:
            fill = line.get_color() if run["reached"] else "white"
            axes.plot(run["copies"], run["seconds"], "o", color=line.get_color(), mfc=fill)
    axes.set(xlabel="Copies, of 30 ms a step", ylabel="Seconds to the score")
    axes.set_xticks(COPIES, map(str, COPIES))
    axes.legend()
    figure.savefig(path, dpi=90)


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/scaling.jsonl")
@click.option("--task", "tasks", multiple=True, type=click.Choice(RACES), default=list(RACES))
@click.option("--system", "systems", multiple=True, default=[OURS, *PEERS])
@click.option("--copies", "counts", multiple=True, type=int, default=COPIES)
@click.option("--seed", "seeds", multiple=True, type=int, default=SEEDS)
@click.option("--cap", default=float(CAP_SECONDS), help="The seconds after which a run has missed.")
@click.option(
    "--rllib-python", help="The Python of a venv with RLlib, which is otherwise left out."
)
def main(
    output: Path,
    tasks: list[str],
    systems: list[str],
    counts: list[int],
    seeds: list[int],
    cap: float,
    rllib_python: str | None,
) -> None:
    torch.set_num_threads(1)
    results = Results(output)
    for seed, copies, task, system in product(seeds, counts, tasks, systems):
        python = rllib_python if system.startswith("rllib") else sys.executable
        competes = copies in (16, 64) and (system, task) != ("sb3-sac", "lander")
        if python and (system == OURS or competes):
            labels = {"system": system, "task": task, "copies": copies, "seed": seed}
            results.ensure(partial(measure, **labels, cap=cap, python=python), **labels)
    print(table(results))
    draw(results, output.with_suffix(".png"))


if __name__ == "__main__":
    main()
