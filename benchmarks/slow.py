"""Seconds to a greedy 20-episode score on delayed tasks, with 16 copies for every system.

The clock starts at the first env step. A snapshot of the policy is due after every 5% of the time
so far, and at most once a second. It is scored off the clock, on fresh episodes without the delay.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from math import inf
from pathlib import Path
from statistics import median
from threading import Lock

import click
from harness import HERE, Result, Results, markdown, peer_result
from slow_tasks import RACES

OURS = "apex-mesh"
PEERS = {
    "sb3-ppo-zoo": ("slow_sb3.py", "sb3-ppo", "zoo"),
    "sb3-dqn-zoo": ("slow_sb3.py", "sb3-dqn", "zoo"),
    "sb3-ppo-normalized": ("slow_sb3.py", "sb3-ppo", "normalized"),
    "sb3-ppo-defaults": ("slow_sb3.py", "sb3-ppo", "defaults"),
    "sb3-dqn-defaults": ("slow_sb3.py", "sb3-dqn", "defaults"),
    "rllib-ppo-tuned": ("slow_rllib.py", "tuned"),
    "rllib-ppo-defaults": ("slow_rllib.py", "defaults"),
}
SYSTEMS = (OURS, *PEERS)
SEEDS = 101, 102, 103


def run(system: str, task: str, seed: int, rllib_python: str | None) -> Result:
    if system == OURS:
        from slow_ours import run_ours

        return run_ours(RACES[task], seed)
    python = rllib_python if system.startswith("rllib") else sys.executable
    return peer_result(str(python), *PEERS[system], task, f"--seed={seed}")


def takes_part(system: str, task: str, rllib_python: str | None) -> bool:
    if system == "rllib-ppo-tuned" and RACES[task].known_as != "CartPole-v1":
        return False  # RLlib publishes no PPO settings for the others
    return bool(rllib_python) or not system.startswith("rllib")


def median_seconds(runs: list[Result]) -> float:
    return median(run["seconds"] if run["reached"] else inf for run in runs)


def describe(run: Result) -> str:
    if run["reached"]:
        return f"{run['seconds']:.1f}"
    return f"missed (best {run['best_score']:.0f})" if run["curve"] else "missed"


def cells(runs: list[Result], ours: list[Result]) -> list[str]:
    seconds, our_seconds = median_seconds(runs), median_seconds(ours) if ours else inf
    over, shown = ("over ", runs[0]["cap"]) if seconds == inf else ("", seconds)
    ratio = f"{over}{shown / our_seconds:.1f}x" if our_seconds < inf else ""
    steps = median(run["env_steps"] for run in runs)
    each = map(describe, sorted(runs, key=lambda run: run["seed"]))
    return [f"{over}{shown:.1f}", ratio, f"{steps:,.0f}", ", ".join(each)]


def table(results: Results) -> str:
    rows = [
        [task, system, *cells(runs, results.having(system=OURS, task=task))]
        for task in RACES
        for system in SYSTEMS
        if (runs := results.having(system=system, task=task))
    ]
    heading = "Task", "System", "Seconds", "Against ours", "Env steps", "Each seed, s"
    return markdown(heading, rows)


@click.command(help=__doc__)
@click.argument(
    "output", type=click.Path(dir_okay=False, path_type=Path), default=HERE / "results/slow.jsonl"
)
@click.option("--system", "systems", multiple=True, type=click.Choice(SYSTEMS), default=SYSTEMS)
@click.option("--task", "tasks", multiple=True, type=click.Choice(RACES), default=list(RACES))
@click.option("--seed", "seeds", multiple=True, type=int, default=SEEDS)
@click.option(
    "--rllib-python", help="The Python of a venv with RLlib, which is otherwise left out."
)
@click.option("--side-by-side", default=1, help="Peers' runs at a time, on the tasks that sleep.")
def main(
    output: Path,
    systems: list[str],
    tasks: list[str],
    seeds: list[int],
    rllib_python: str | None,
    side_by_side: int,
) -> None:
    results, saving = Results(output), Lock()

    def measure(system: str, task: str, seed: int, at_a_time: int) -> None:
        labels = {"system": system, "task": task}
        # Two misses of three make the median a miss.
        settled = system != OURS and len(results.having(**labels, reached=False)) > len(SEEDS) / 2
        if not settled and not results.having(**labels, seed=seed):
            result = {"side_by_side": at_a_time} | run(system, task, seed, rllib_python)
            with saving:
                results.ensure(lambda: result, **labels, seed=seed)

    runs = [
        (system, task, seed)
        for seed in seeds
        for system in systems
        for task in tasks
        if takes_part(system, task, rllib_python)
    ]
    alone = [run for run in runs if run[0] == OURS or run[1] == "busy_pole"]
    with ThreadPoolExecutor(side_by_side) as pool:
        for job in [pool.submit(measure, *run, side_by_side) for run in runs if run not in alone]:
            job.result()
    for system, task, seed in alone:
        measure(system, task, seed, 1)
    print(table(results))


if __name__ == "__main__":
    main()
