"""The learner on Pong: its updates per second, its wait for data, and its time to a score of 18.

Stable-Baselines3's DQN is measured in the same call. Without a GPU everything runs at a small size,
which checks the command and says nothing about a GPU.
"""

import json
import os
from functools import partial
from pathlib import Path
from statistics import fmean

import click
import torch
from harness import (
    HERE,
    Result,
    Results,
    learning_curve,
    markdown,
    python,
    read_lines,
    read_summary,
    trained,
)

TARGET = 18
GPU = torch.cuda.is_available()
BATCH = 512 if GPU else 32
CORES = len(os.sched_getaffinity(0))
PONG = "--env=ALE/Pong-v5", "--set=env.sticky_actions=0", f"--actors={max(1, CORES - 4)}"
SIZE = () if GPU else ("--set=replay.batch_size=32", "--set=replay.warmup=2000")
VARIANTS = {
    "apex-mesh": (),
    "apex-mesh, no CUDA graph": ("--set=learner.cuda_graph=false",),
    "apex-mesh, float32": ("--set=learner.precision=float32",),
    "apex-mesh, no prefetching": ("--set=learner.prefetch=0",),
}
SETTLING_SECONDS = 5.5
"""Left out after the first update. It is more than the span of a reported waiting share."""


def our_rate(variant: str, seconds: float) -> Result:
    """With the limiter off, while one real actor sends Pong and fetches the weights."""
    free = "--set=replay.samples_per_insert=0", f"--max-seconds={seconds}", "--actors=1"
    free += "--set=evaluation.every=1000000", "--set=replay.warmup=1000"
    with trained(*PONG, *SIZE, *free, *VARIANTS[variant]) as folder:
        rows = [row for row in read_lines(folder / "metrics.jsonl") if row["updates"]]
    start = rows[0]["train_seconds"] + SETTLING_SECONDS
    rows = [row for row in rows if row["train_seconds"] >= start]
    first, last = rows[0], rows[-1]
    elapsed = last["train_seconds"] - first["train_seconds"]
    return {
        "updates_per_second": round((last["updates"] - first["updates"]) / elapsed, 1),
        "steps_per_second": round((last["env_steps"] - first["env_steps"]) / elapsed),
        "waiting": round(fmean(row["batch_waiting"] for row in rows), 3),
    }


def sac_rate(graph: bool) -> Result:
    """On BipedalWalker, at the sizes that it takes on a GPU."""
    options = "--env=BipedalWalker-v3", "--set=replay.samples_per_insert=0", "--actors=1"
    with trained(*options, "--max-seconds=8", f"--set=learner.cuda_graph={graph}") as folder:
        first, *_, last = (
            row for row in read_lines(folder / "metrics.jsonl") if row["updates"] > 50
        )
    rate = (last["updates"] - first["updates"]) / (last["train_seconds"] - first["train_seconds"])
    return {"updates_per_second": round(rate, 1)}


def our_score(seed: int, cap: float) -> Result:
    limits = f"--target-return={TARGET}", f"--max-seconds={cap}"
    with trained(*PONG, *SIZE, *limits, f"--seed={seed}") as folder:
        summary, curve = read_summary(folder), learning_curve(folder)
    figures = {
        name: summary[name] for name in ("env_steps", "updates", "best_return", "reached_target")
    }
    return {"seconds": round(summary["train_seconds"], 1), **figures, "curve": curve}


def peer(*options: str) -> Result:
    result: Result = json.loads(python(HERE / "sb3_atari.py", *options))
    return result


def tables(results: Results) -> str:
    rates = markdown(
        ["System", "Updates/s", "Waiting for a batch", "Env steps/s meanwhile"],
        (
            [
                run["system"],
                f"{run['updates_per_second']:,.0f}",
                f"{run['waiting']:.1%}" if "waiting" in run else "",
                f"{run.get('steps_per_second', 0):,}",
            ]
            for run in results.having(figure="rate")
        ),
    )
    columns = "system", "seed", "seconds", "best_return", "env_steps", "updates"
    scores = markdown(
        ["System", "Seed", "Seconds", "Best score", "Env steps", "Updates"],
        ([run[name] for name in columns] for run in results.having(figure="score")),
    )
    return f"{rates}\n\n{scores}"


@click.command(help=__doc__)
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--variant", "variants", multiple=True, type=click.Choice(VARIANTS))
@click.option("--seed", "seeds", multiple=True, type=int, default=[101, 102, 103] if GPU else [101])
@click.option("--cap", default=600.0 if GPU else 20.0, help="Seconds for each of our Pong runs.")
@click.option(
    "--peer-cap", default=600.0 if GPU else 20.0, help="Seconds for the peer's. 0 skips it."
)
def main(output: Path, variants: list[str], seeds: list[int], cap: float, peer_cap: float) -> None:
    results = Results(output)
    machine = f"{torch.cuda.get_device_name() if GPU else 'no GPU'}, {CORES} cores"
    ensure = partial(results.ensure, machine=machine)
    for variant in variants or (VARIANTS if GPU else ["apex-mesh"]):
        ensure(partial(our_rate, variant, 12), figure="rate", system=variant)
    for name, graph in ("sac", True), ("sac, no CUDA graph", False):
        ensure(partial(sac_rate, graph), figure="rate", system=name)
    ensure(partial(peer, "updates", f"--batch={BATCH}"), figure="rate", system="sb3-dqn")
    for seed in seeds:
        ensure(partial(our_score, seed, cap), figure="score", system="apex-mesh", seed=seed)
    options = f"--seed={seeds[0]}", f"--target={TARGET}", f"--cap={peer_cap}"
    if peer_cap:
        ensure(partial(peer, "score", *options), figure="score", system="sb3-dqn", seed=seeds[0])
    print(f"{machine}, batches of {BATCH}\n\n{tables(results)}")


if __name__ == "__main__":
    main()
