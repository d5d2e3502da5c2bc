"""`ppo` with no settings, beside Stable-Baselines3's PPO, by the method of time_to_score.py.

The peer has the Zoo's settings where that benchmark has them, and else its defaults with
normalisation. MuJoCo's running tasks have no target, and are scored after a million steps. Each
result is saved as it comes, and a second call goes on where the first stopped.
"""

import json
from functools import partial
from pathlib import Path
from statistics import fmean

import click
from harness import (
    HERE,
    Result,
    Results,
    fresh_return,
    learning_curve,
    markdown,
    python,
    read_summary,
    trained,
)

BLIND = "memory_tasks:blind_cartpole"
TARGETS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "LunarLander-v3": 200,
    "InvertedDoublePendulum-v5": 9100,
    BLIND: 475,
}
TASKS = *TARGETS, "HalfCheetah-v5", "Hopper-v5"
OURS = {"ppo": 1, "ppo-16-actors": 16}
SYSTEMS, CAP_SECONDS, STEPS = (*OURS, "sb3-ppo"), 400, 1_000_000


def run_ours(system: str, task: str, seed: int) -> Result:
    options = ["--agent=ppo", f"--env={task}", f"--seed={seed}", f"--actors={OURS[system]}"]
    options += ["--set=agent.memory=32"] * (task == BLIND)
    if task in TARGETS:
        options += f"--target-return={TARGETS[task]}", f"--max-seconds={CAP_SECONDS}"
    else:
        options.append(f"--max-steps={STEPS}")
    with trained(*options) as folder:
        summary = read_summary(folder)
        return {
            "seconds": round(summary["train_seconds"], 2),
            "env_steps": summary["env_steps"],
            "reached": summary["reached_target"],
            "fresh_return": fresh_return(folder, 20, seed),
            "curve": learning_curve(folder),
        }


def run_peer(system: str, task: str, seed: int) -> Result:
    limits = [f"--target={TARGETS[task]}"] if task in TARGETS else [f"--steps={STEPS}", "--cap=inf"]
    result: Result = json.loads(python("sb3_peer.py", system, task, f"--seed={seed}", *limits))
    return result


def cells(task: str, runs: list[Result]) -> list[str]:
    means = (f"{fmean(run[name] for run in runs):,.1f}" for name in ("seconds", "env_steps"))
    if task in TARGETS:
        each = (f"{run['seconds']:.1f} s" if run["reached"] else "missed" for run in runs)
    else:
        each = (f"scores {run['fresh_return']:.0f}" for run in runs)
    return [*means, ", ".join(each)]


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/on_policy.jsonl")
@click.option("--system", "systems", multiple=True, type=click.Choice(SYSTEMS), default=SYSTEMS)
@click.option("--task", "tasks", multiple=True, type=click.Choice(TASKS), default=TASKS)
@click.option("--seed", "seeds", multiple=True, type=int, default=range(122, 125))
def main(output: Path, systems: list[str], tasks: list[str], seeds: list[int]) -> None:
    results = Results(output)
    for seed in seeds:
        for task in tasks:
            for system in (name for name in systems if name in OURS or task != BLIND):
                run = partial(run_ours if system in OURS else run_peer, system, task, seed)
                results.ensure(run, system=system, task=task, seed=seed)
    rows = [
        [task, system, *cells(task, runs)]
        for task in TASKS
        for system in SYSTEMS
        if (runs := results.having(system=system, task=task))
    ]
    print(markdown(["Task", "System", "Mean seconds", "Env steps", "Each seed"], rows))


if __name__ == "__main__":
    main()
