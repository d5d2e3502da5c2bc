"""Our side of slow.py. Training cannot pause, so its snapshots are scored afterwards."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import HERE, Result, read_lines, read_summary
from slow_method import COPIES, EPISODES, next_snapshot, outcome
from slow_tasks import RACES, STARTS_VARIABLE

from apex_mesh import evaluate

POLICY = Path("checkpoints/best.policy")
POLL_SECONDS = 0.05
FINAL_EPISODES = 100


class Snapshot(NamedTuple):
    taken: float
    """By `time.time()`, as in the file of the copies' first steps."""
    policy: bytes


def first_step(starts: Path) -> float:
    """When the first copy made its first step, or the present until one has said."""
    return min(map(float, starts.read_text().split()), default=time.time())


def train(task: str, seed: int, folder: Path, starts: Path) -> list[Snapshot]:
    """Run `apex train`, and keep its best policy whenever that has changed and one is due."""
    command = [sys.executable, "-m", "apex_mesh.cli", "train", f"--env=slow_tasks:{task}"]
    command += [f"--envs={COPIES}", f"--seed={seed}", f"--run-dir={folder}"]
    command += [f"--max-seconds={RACES[task].our_seconds}"]
    environment = os.environ | {STARTS_VARIABLE: str(starts)}
    snapshots: list[Snapshot] = []
    due, running = 0.0, True
    with subprocess.Popen(command, cwd=HERE, env=environment, stdout=subprocess.DEVNULL) as run:
        while running:
            time.sleep(POLL_SECONDS)
            running = run.poll() is None
            if (time.time() >= due or not running) and (folder / POLICY).exists():
                policy, now = (folder / POLICY).read_bytes(), time.time()
                if not snapshots or policy != snapshots[-1].policy:
                    snapshots.append(Snapshot(now, policy))
                    start = first_step(starts)
                    due = start + next_snapshot(now - start)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)
    return snapshots


def score(policy: bytes, episodes: int, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (folder / POLICY).parent.mkdir()
        (folder / POLICY).write_bytes(policy)
        settings = {"env.kwargs.delayed": False, "env.isolate": False, "evaluation.envs": EPISODES}
        answer = evaluate(Path(folder), episodes=episodes, seed=seed, settings=settings)
    return round(float(answer["mean_return"]), 2)


def run_ours(task: str, seed: int) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder, starts = Path(scratch, "run"), Path(scratch, "starts")
        starts.touch()
        snapshots = train(task, seed, folder, starts)
        if not starts.read_text():
            raise RuntimeError("No copy noted its first step, so the clock has no start.")
        start, summary = first_step(starts), read_summary(folder)
        rows = read_lines(folder / "metrics.jsonl")
    # The learner's clock starts a little after this one, so these counts err on the high side.
    progress = [row["train_seconds"] for row in rows], [row["env_steps"] for row in rows]
    seeds, curve = np.random.default_rng(seed), []
    for taken, policy in snapshots:
        steps = round(np.interp(taken - start, *progress))
        mean = score(policy, EPISODES, int(seeds.integers(2**30)))
        curve.append([round(taken - start, 2), steps, mean])
        if mean >= RACES[task].target:
            break
    final = score(snapshots[-1].policy, FINAL_EPISODES, int(seeds.integers(2**30)))
    race = RACES[task]
    result = outcome(curve, race.target, race.our_seconds, summary["env_steps"])
    return result | {"fresh_return": final}
