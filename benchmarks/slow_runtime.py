"""What the runtime gives a slow simulator: throughput under stalls, memory, start-up, and SUMO.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
import psutil
from harness import HERE, Result, Results, markdown, read_lines, read_summary, trained
from live_run import wait_for
from slow_tasks import STARTS_VARIABLE

APEX = Path(sys.executable).with_name("apex")
SEEDS = 101, 102, 103
INDEPENDENT_SPEED = 16 / (0.99 * 0.02 + 0.01 * 2)
"""The steps per second of 16 copies of `stalling_pole` that never wait for anything."""


def stalls(seed: int) -> Result:
    with trained(
        "--env=slow_tasks:stalling_pole", "--envs=16", "--max-seconds=30", f"--seed={seed}"
    ) as folder:
        summary, rows = read_summary(folder), read_lines(folder / "metrics.jsonl")
    speed = summary["env_steps"] / summary["train_seconds"]
    return {
        "Training steps/s": round(speed),
        "Share of independent copies": round(speed / INDEPENDENT_SPEED, 2),
        "Distinct evaluation scores": len({row["eval_return"] for row in rows} - {None}),
    }


@contextmanager
def training(*options: str) -> Iterator[tuple[psutil.Popen, Path]]:
    """A live run on the 50 ms CartPole, and the file in which its copies note their first steps."""
    with tempfile.TemporaryDirectory() as folder:
        (starts := Path(folder, "starts")).touch()
        command = APEX, "train", "--env=slow_tasks:pole", f"--run-dir={folder}/run", *options
        environment = os.environ | {STARTS_VARIABLE: str(starts)}
        with psutil.Popen(command, cwd=HERE, env=environment, stdout=subprocess.DEVNULL) as run:
            try:
                yield run, starts
            finally:
                run.terminate()


def memory(seed: int) -> Result:
    """Of each of 64 workers, with its CartPole and its keeper."""
    with training("--envs=64", f"--seed={seed}") as (run, starts):
        wait_for(lambda: len(starts.read_text().split()) == 64)
        server = max(run.children(recursive=True), key=lambda process: len(process.children()))
        sizes = [process.memory_full_info() for process in server.children(recursive=True)]
    assert len(sizes) == 2 * 64
    names = {"Proportional MB": "pss", "Resident MB": "rss"}
    return {
        name: round(sum(getattr(size, kind) for size in sizes) / 64e6, 1)
        for name, kind in names.items()
    }


def start(seed: int) -> Result:
    """To the first step of training. The steps that measure the env come earlier."""
    started = time.time()
    subprocess.run([APEX, "--help"], check=True, capture_output=True)
    helped = time.time()
    with training("--envs=16", f"--seed={seed}") as (_, starts):
        first = min(map(float, wait_for(starts.read_text).split()))
    return {"apex --help, s": round(helped - started, 2), "First step, s": round(first - helped, 2)}


def junction(seed: int) -> Result:
    """Five minutes with no settings, and then what the example prints."""
    where = {"cwd": HERE.parent / "examples", "text": True}
    with tempfile.TemporaryDirectory() as folder:
        options = "--env=junction:junction", "--max-seconds=300", f"--seed={seed}"
        subprocess.check_output([APEX, "train", *options, f"--run-dir={folder}"], **where)
        printed = subprocess.check_output([sys.executable, "junction.py", folder], **where)
        steps = read_summary(Path(folder))["env_steps"]
    returns = [float(line.split()[-1]) for line in printed.splitlines()[-3:]]  # SUMO prints too
    names = "Saved policy", "Own programme", "Best fixed cycle"
    return {"Env steps": steps} | dict(zip(names, returns, strict=True))


PARTS = {part.__name__: part for part in (stalls, memory, start, junction)}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), default=list(PARTS))
@click.option("--seed", "seeds", multiple=True, type=int, default=SEEDS)
def main(folder: Path, parts: list[str], seeds: list[int]) -> None:
    results = Results(folder / "slow_runtime.jsonl")
    for part in parts:
        for seed in seeds:
            results.ensure(partial(PARTS[part], seed), part=part, seed=seed)
        _, *names = (runs := results.having(part=part))[0]
        print(f"{part}\n\n{markdown(names, ([run[name] for name in names] for run in runs))}\n")


if __name__ == "__main__":
    main()
