"""Our side of a race. Training cannot pause, so it is scored by snapshots of its saved policy."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from math import inf
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from harness import HERE, Result, read_lines, read_summary
from slow_method import EPISODES, next_snapshot, outcome
from slow_tasks import STARTS_VARIABLE, Race

from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.episodes.play import play_all
from apex_mesh.common.policy import load_agent
from apex_mesh.common.runs.folder import SavedPolicy
from apex_mesh.common.workers.pool import Pool
from apex_mesh.common.workers.timeouts import Timeouts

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


def snapshots_of(
    race: Race, seed: int, folder: Path, starts: Path, environment: Mapping[str, str]
) -> Generator[Snapshot, None, None]:
    """Run `apex train`, and give its saved policy whenever that has changed and one is due.

    Closing the generator ends the run.
    """
    env = f"{race.make.__module__}:{race.make.__name__}"
    command = [sys.executable, "-m", "apex_mesh.cli", "train", f"--env={env}"]
    command += [f"--envs={race.copies}", f"--seed={seed}", f"--run-dir={folder}"]
    command += [f"--max-seconds={race.our_seconds}"]
    command += [f"--controller={race.controller}"] if race.controller else []
    environment = {**environment} | {STARTS_VARIABLE: str(starts)}
    due, running, latest = 0.0, True, b""
    with subprocess.Popen(command, cwd=HERE, env=environment, stdout=subprocess.DEVNULL) as run:
        try:
            while running:
                time.sleep(POLL_SECONDS)
                running = run.poll() is None
                if (time.time() >= due or not running) and (folder / POLICY).exists():
                    policy, now, start = (
                        (folder / POLICY).read_bytes(),
                        time.time(),
                        first_step(starts),
                    )
                    if policy != latest:
                        due, latest = start + next_snapshot(now - start), policy
                        yield Snapshot(now, policy)
        finally:
            run.terminate()
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)


def score(policy: bytes, race: Race, episodes: int, seed: int) -> float:
    """In this process, and without the delay."""
    agent = load_agent(SavedPolicy.decode(policy), {})
    env = agent.config.env.model_copy(update={"kwargs": {"delayed": False}})

    def mean(count: int) -> float:
        pool = Pool(env, agent.task, size := min(count, EPISODES), Timeouts(None), scoring=True)
        with closing(pool.fill(make_batch(env, agent.task, size, singly=True))):
            played = play_all(pool, agent, range(seed, seed + count), inf)
        return round(fmean(episode.total for episode in played), 2)

    is_hopeless = race.hopeless is not None and (glance := mean(2)) < race.hopeless
    return glance if is_hopeless else mean(episodes)


def run_ours(
    race: Race, seed: int, environment: Mapping[str, str] = os.environ, to_the_end: bool = True
) -> Result:
    """Unless it is run `to_the_end`, snapshots are scored as they come, and a hit ends the run."""
    seeds, scored, extra = np.random.default_rng(seed), [], {}
    with tempfile.TemporaryDirectory() as scratch:
        folder, starts = Path(scratch, "run"), Path(scratch, "starts")
        starts.touch()
        with closing(snapshots_of(race, seed, folder, starts, environment)) as live:
            for taken, policy in list(live) if to_the_end else live:
                scored.append(
                    (taken, mean := score(policy, race, EPISODES, int(seeds.integers(2**30))))
                )
                if mean >= race.target and not to_the_end:
                    break
        if to_the_end:
            extra["fresh_return"] = score(policy, race, FINAL_EPISODES, int(seeds.integers(2**30)))
        if not starts.read_text():
            raise RuntimeError("No copy noted its first step, so the clock has no start.")
        start, summary = first_step(starts), read_summary(folder)
        rows = read_lines(folder / "metrics.jsonl")
    # The learner's clock starts a little after this one, so these counts err on the high side.
    progress = [row["train_seconds"] for row in rows], [row["env_steps"] for row in rows]
    curve = [
        [round(taken - start, 2), round(np.interp(taken - start, *progress)), mean]
        for taken, mean in scored
    ]
    extra["updates_per_step"] = round(summary["updates"] / summary["env_steps"], 2)
    return outcome(curve, race.target, race.our_seconds, summary["env_steps"]) | extra
