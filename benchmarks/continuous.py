"""`sac` with no settings, beside the SAC of Stable-Baselines3 and the SAC and CrossQ of SBX.

By the clock: seconds to a score with 4 copies of 30 ms a step, by the method of slow.py. By step:
the score on MuJoCo after 100,000 steps, over 20 fresh episodes.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

import sys
from functools import partial
from pathlib import Path
from statistics import fmean

import click
import torch
from continuous_tasks import MUJOCO, MUJOCO_STEPS, RACES
from harness import (
    HERE,
    Result,
    Results,
    fresh_return,
    markdown,
    peer_result,
    read_lines,
    read_summary,
    trained,
)
from slow import OURS, SEEDS, describe
from slow_method import EPISODES
from slow_ours import run_ours

SYSTEMS = OURS, "sb3-sac", "sbx-sac", "sbx-crossq"
TASKS = *RACES, *MUJOCO
SETTLED_STEPS = 30_000


def ours_by_step(task: str, seed: int) -> Result:
    options = f"--env=continuous_tasks:{task}", f"--max-steps={MUJOCO_STEPS}", f"--seed={seed}"
    with trained(*options) as folder:
        summary, fresh = read_summary(folder), fresh_return(folder, EPISODES, seed)
        rows = read_lines(folder / "metrics.jsonl")
    scored = [row for row in rows if row["eval_return"] is not None]
    late = [row["eval_return"] for row in scored if row["env_steps"] >= SETTLED_STEPS]
    totals = {name: summary[name] for name in ("env_steps", "updates")}
    totals |= {"lowest_late_evaluation": round(min(late), 1)}
    return totals | {"seconds": round(summary["train_seconds"], 1), "fresh_return": fresh}


def run(system: str, task: str, seed: int, sbx_python: str | None) -> Result:
    if system == OURS and task in MUJOCO:
        return ours_by_step(task, seed)
    if system == OURS:
        return run_ours(RACES[task], seed, to_the_end=False)
    python = sbx_python if system.startswith("sbx") else sys.executable
    return peer_result(str(python), "continuous_peer.py", system, task, f"--seed={seed}")


def cells(task: str, runs: list[Result]) -> list[str]:
    """A miss counts as its cap."""
    seconds, steps = (fmean(run[name] for run in runs) for name in ("seconds", "env_steps"))
    if task in RACES:
        over = "" if all(run["reached"] for run in runs) else "over "
        return [f"{over}{seconds:.1f}", f"{over}{steps:,.0f}", "", ", ".join(map(describe, runs))]
    scores = [run["fresh_return"] for run in runs]
    each = ", ".join(f"{score:.0f}" for score in scores)
    return [f"{seconds:.0f}", f"{steps:,.0f}", f"{fmean(scores):,.0f}", each]


def table(results: Results) -> str:
    rows = [
        [task, system, *cells(task, runs)]
        for task in TASKS
        for system in SYSTEMS
        if (runs := results.having(system=system, task=task))
    ]
    return markdown(["Task", "System", "Mean seconds", "Env steps", "Score", "Each seed"], rows)


@click.command(help=__doc__)
@click.argument(
    "output",
    type=click.Path(dir_okay=False, path_type=Path),
    default=HERE / "results/continuous.jsonl",
)
@click.option("--system", "systems", multiple=True, type=click.Choice(SYSTEMS), default=SYSTEMS)
@click.option("--task", "tasks", multiple=True, type=click.Choice(TASKS), default=TASKS)
@click.option("--seed", "seeds", multiple=True, type=int, default=SEEDS)
@click.option("--sbx-python", help="The Python of a venv with SBX, which is otherwise left out.")
def main(
    output: Path, systems: list[str], tasks: list[str], seeds: list[int], sbx_python: str | None
) -> None:
    torch.set_num_threads(1)  # snapshots are scored beside the run
    results = Results(output)
    for seed in seeds:
        for task in tasks:
            for system in systems:
                at_hand = sbx_python or not system.startswith("sbx")
                if system == OURS or (at_hand and task != "piloted"):
                    measure = partial(run, system, task, seed, sbx_python)
                    results.ensure(measure, system=system, task=task, seed=seed)
    print(table(results))


if __name__ == "__main__":
    main()
