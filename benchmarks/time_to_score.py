"""Seconds to a greedy 20-episode score, beside Stable-Baselines3, one run at a time.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

import json
from functools import partial
from pathlib import Path
from statistics import median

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

TARGETS = {"CartPole-v1": 475, "Acrobot-v1": -100, "LunarLander-v3": 200, "Pendulum-v1": -200}
CONTINUOUS = {"Pendulum-v1"}
DISCRETE_PEERS, CONTINUOUS_PEERS = ("sb3-dqn", "sb3-ppo", "sb3-dqn-matched"), ("sb3-td3", "sb3-sac")
OURS = {
    "apex-mesh": (),
    "apex-mesh-no-preset": ("--preset=vector",),
    "apex-mesh-ppo": ("--agent=ppo",),
}
"""`vector` is what an env gets that no preset knows."""
SYSTEMS = (*OURS, *DISCRETE_PEERS, *CONTINUOUS_PEERS)
CAP_SECONDS = 400
MATCHED_CAP_SECONDS = 120
PROBE_SECONDS = 8


def run_ours(system: str, task: str, seed: int) -> Result:
    limits = f"--target-return={TARGETS[task]}", f"--max-seconds={CAP_SECONDS}"
    agent = "--agent=dpg" if task in CONTINUOUS else "--agent=apex"
    with trained(
        "--actors=1", agent, f"--env={task}", f"--seed={seed}", *limits, *OURS[system]
    ) as folder:
        summary, curve = read_summary(folder), learning_curve(folder)
        hits = (seconds for seconds, score in curve if score >= TARGETS[task])
        return {
            "seconds": round(summary["train_seconds"], 2),
            "unconfirmed_seconds": next(hits, None),
            "env_steps": summary["env_steps"],
            "reached": summary["reached_target"],
            "fresh_return": fresh_return(folder, 100, seed),
        }


def run_peer(system: str, task: str, seed: int, threads: int | None) -> Result:
    def peer(*options: str) -> Result:
        result: Result = json.loads(python(HERE / "sb3_peer.py", system, task, *options))
        return result

    def speed(count: int) -> float:
        probe = peer(f"--threads={count}", f"--cap={PROBE_SECONDS}")
        return float(probe["env_steps"] / probe["seconds"])

    threads = threads or max((1, 2), key=speed)
    cap = MATCHED_CAP_SECONDS if system == "sb3-dqn-matched" else CAP_SECONDS
    limits = f"--target={TARGETS[task]}", f"--cap={cap}"
    return peer(f"--seed={seed}", f"--threads={threads}", *limits) | {"threads": threads}


def tables(results: Results) -> str:
    times, scores = [], []
    for task in TARGETS:
        ours = results.having(system="apex-mesh", task=task)
        for system in SYSTEMS:
            if runs := results.having(system=system, task=task):
                seconds = median(run["seconds"] for run in runs)
                ratio = f"{seconds / median(run['seconds'] for run in ours):.1f}x" if ours else ""
                steps = median(run["env_steps"] for run in runs)
                each = ", ".join(f"{r['seconds']:.1f}" if r["reached"] else "missed" for r in runs)
                speed = median(run["env_steps"] / run["seconds"] for run in runs)
                figures = f"{seconds:.1f}", ratio, f"{steps:,.0f}", f"{speed:,.0f}"
                times.append([task, system, *figures, each])
        if fresh := [run["fresh_return"] for run in ours]:
            scores.append([task, str(median(fresh)), ", ".join(map(str, fresh))])
    heading = "Task", "System", "Seconds", "Against ours", "Env steps", "Steps/s", "Each seed, s"
    saved = markdown(["Task", "Median of the saved policies", "Each seed"], scores)
    return f"{markdown(heading, times)}\n\n{saved}"


@click.command(help=__doc__)
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--system", "systems", multiple=True, type=click.Choice(SYSTEMS), default=SYSTEMS)
@click.option("--task", "tasks", multiple=True, type=click.Choice(TARGETS), default=list(TARGETS))
@click.option("--seed", "seeds", multiple=True, type=int, default=range(101, 106))
def main(output: Path, systems: list[str], tasks: list[str], seeds: list[int]) -> None:
    results = Results(output)
    for task in tasks:
        for seed in seeds:
            for system in systems:
                if system in (DISCRETE_PEERS if task in CONTINUOUS else CONTINUOUS_PEERS):
                    continue
                earlier = results.having(system=system, task=task)
                threads = earlier[0].get("threads") if earlier else None
                measure = partial(run_peer, system, task, seed, threads)
                if system in OURS:
                    measure = partial(run_ours, system, task, seed)
                results.ensure(measure, system=system, task=task, seed=seed)
    print(tables(results))


if __name__ == "__main__":
    main()
