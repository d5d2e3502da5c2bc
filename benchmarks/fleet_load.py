"""What a real learner and its Redis do under the load of a fleet."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import fmean

from harness import Result
from live_run import LiveRun, live_run, role, running, wait_for
from recordings import TASKS, recording, stream

ARRIVALS = 12_500
"""Transitions per second, from the fleet of the Ape-X paper."""
FREE_LEARNER = "replay.samples_per_insert=0", "replay.batch_size=32", "replay.warmup=2000"


def feed(run: LiveRun, blobs: Iterator[bytes], messages: int) -> None:
    for blob in islice(blobs, messages):
        wait_for(lambda: run.broker.queue_length() < 8)
        run.broker.push(blob)
    wait_for(lambda: not run.broker.queue_length())


def memory(task: str, folder: Path) -> Result:
    """The learner's resident set, from before the first message to a replay that is just full."""
    figures = {}
    for size in 100_000, 1_000_000:
        with live_run(*TASKS[task], f"replay.capacity={size}", f"replay.warmup={size}") as run:
            run.status()
            before = run.learner.memory_info().rss
            feed(run, stream(recording(task, folder), run.plan), size // 1024)
            time.sleep(1)
            grown = run.learner.memory_info().rss - before
            figures[f"Bytes each, at {size:,}"] = round(grown / run.status().replay_size)
    return figures


def learning_under_load(task: str, folder: Path) -> Result:
    """Spells with and without arrivals take turns."""
    spell, quiet, loaded = 5, [], []
    per_spell = (spell + 2) * ARRIVALS // 1024
    with live_run(*TASKS[task], *FREE_LEARNER) as run, ThreadPoolExecutor(1) as sender:
        blobs = stream(recording(task, folder), run.plan)
        feed(run, blobs, 20)

        def send(ready: list[bytes]) -> None:
            started = time.monotonic()
            for number, blob in enumerate(ready):
                time.sleep(max(0, started + number * 1024 / ARRIVALS - time.monotonic()))
                run.broker.push(blob)

        for _ in range(3):
            ready = list(islice(blobs, per_spell))
            quiet.append(run.rates(spell)[1])
            sending = sender.submit(send, ready)
            loaded.append(run.rates(spell))
            sending.result()
    arrivals, updates = (fmean(column) for column in zip(*loaded, strict=True))
    return {
        "Updates/s alone": round(fmean(quiet), 1),
        "Arrivals/s": round(arrivals),
        "Updates/s meanwhile": round(updates, 1),
        "Share kept": round(updates / fmean(quiet), 2),
    }


def scaling(task: str, folder: Path) -> Result:
    """Real actors with one env each, added to a run that is learning."""
    speeds: dict[int, float] = {}
    settings = "env.id=sleepy_task:Sleepy", "actor.envs=1", "replay.warmup=200"
    settings += "env.isolate=false", "actor.segment=16", "replay.samples_per_insert=8"
    with live_run(*settings) as run, ExitStack() as actors:
        for size in 1, 2, 4, 8:
            for _ in range(size - max(speeds, default=0)):
                actors.enter_context(running(*role("actor", run.address, "--import=sleepy_task")))
            wait_for(lambda size=size: (now := run.status()).actors == size and now.updates)
            speeds[size] = run.rates(8)[0]
    figures = {f"Steps/s with {size}": round(speed) for size, speed in speeds.items()}
    return figures | {"Ratio": round(speeds[8] / speeds[1], 2)}
