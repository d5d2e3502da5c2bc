"""Seconds to a greedy 20-episode score, beside Stable-Baselines3, one run at a time.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import click

HERE = Path(__file__).parent
TARGETS = {"CartPole-v1": 475, "Acrobot-v1": -100, "LunarLander-v3": 200}
SYSTEMS = ("apex-mesh", "sb3-dqn", "sb3-ppo", "sb3-dqn-matched")
CAP_SECONDS = 400
MATCHED_CAP_SECONDS = 120
PROBE_SECONDS = 8

Result = dict[str, Any]


def python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def run_ours(task: str, seed: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        limits = f"--target-return={TARGETS[task]}", f"--max-seconds={CAP_SECONDS}"
        apex = "-m", "apex_mesh.cli"
        run = f"--env={task}", f"--seed={seed}", f"--run-dir={folder}"
        python(*apex, "train", "--actors=1", *run, *limits)
        summary = json.loads(Path(folder, "summary.json").read_text())
        fresh = python(*apex, "eval", folder, "--episodes", 100, "--seed", 1000 + seed, "--json")
    return {
        "seconds": round(summary["train_seconds"], 2),
        "env_steps": summary["env_steps"],
        "reached": summary["reached_target"],
        "fresh_return": round(json.loads(fresh)["mean_return"], 1),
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


def runs_of(results: list[Result], system: str, task: str) -> list[Result]:
    return [run for run in results if (run["system"], run["task"]) == (system, task)]


def table(results: list[Result]) -> str:
    lines = [
        "| Task | System | Seconds | Against ours | Env steps | Steps/s | Each seed, s |",
        "|---|---|--:|--:|--:|--:|---|",
    ]
    for task in TARGETS:
        ours = [run["seconds"] for run in runs_of(results, "apex-mesh", task)]
        for system in SYSTEMS:
            if runs := runs_of(results, system, task):
                seconds = median(run["seconds"] for run in runs)
                ratio = f"{seconds / median(ours):.1f}x" if ours else ""
                steps = median(run["env_steps"] for run in runs)
                each = ", ".join(f"{r['seconds']:.1f}" if r["reached"] else "missed" for r in runs)
                speed = median(run["env_steps"] / run["seconds"] for run in runs)
                cells = (
                    task,
                    system,
                    f"{seconds:.1f}",
                    ratio,
                    f"{steps:,.0f}",
                    f"{speed:,.0f}",
                    each,
                )
                lines.append(f"| {' | '.join(cells)} |")
    lines += ["", "| Task | Median of the saved policies | Each seed |", "|---|--:|---|"]
    for task in TARGETS:
        if scores := [run["fresh_return"] for run in runs_of(results, "apex-mesh", task)]:
            lines.append(f"| {task} | {median(scores)} | {', '.join(map(str, scores))} |")
    return "\n".join(lines)


@click.command(help=__doc__)
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--system", "systems", multiple=True, type=click.Choice(SYSTEMS), default=SYSTEMS)
@click.option("--task", "tasks", multiple=True, type=click.Choice(TARGETS), default=list(TARGETS))
@click.option("--seed", "seeds", multiple=True, type=int, default=range(101, 106))
def main(output: Path, systems: list[str], tasks: list[str], seeds: list[int]) -> None:
    output.touch()
    results = [json.loads(line) for line in output.read_text().splitlines()]
    for task in tasks:
        for seed in seeds:
            for system in systems:
                earlier = runs_of(results, system, task)
                if any(run["seed"] == seed for run in earlier):
                    continue
                if system == "apex-mesh":
                    result = run_ours(task, seed)
                else:
                    result = run_peer(
                        system, task, seed, earlier[0]["threads"] if earlier else None
                    )
                results.append({"system": system, "task": task, "seed": seed} | result)
                with output.open("a") as file:
                    print(json.dumps(results[-1]), file=file)
    print(table(results))


if __name__ == "__main__":
    main()
