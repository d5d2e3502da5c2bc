"""What a real learner and its Redis do under the load of a fleet."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path
from statistics import fmean, median

from harness import Result
from live_run import LiveRun, live_run, role, running, wait_for
from recordings import TASKS, one_env_each, recording, stream

from apex_mesh.actor.loop import HEARTBEAT_SECONDS, POLL_SECONDS
from apex_mesh.common import fleet
from apex_mesh.common.broker import Broker
from apex_mesh.common.messages import Experience, Heartbeat
from apex_mesh.common.process import Stop

ARRIVALS = 12_500
"""Transitions per second, from the fleet of the Ape-X paper."""
CROWD, CROWD_SPEED, CROWD_SECONDS, WEIGHTS_EVERY = 256, 50, 40, 400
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
    with live_run(*settings) as run, ExitStack() as actors:
        for size in 1, 2, 4, 8:
            for _ in range(size - max(speeds, default=0)):
                actors.enter_context(running(*role("actor", run.address, "--import=sleepy_task")))
            wait_for(lambda size=size: (now := run.status()).actors == size and now.updates)
            speeds[size] = run.rates(8)[0]
    figures = {f"Steps/s with {size}": round(speed) for size, speed in speeds.items()}
    return figures | {"Ratio": round(speeds[8] / speeds[1], 2)}


def pretend_to_act(
    run: LiveRun, messages: list[Experience], number: int, start: float
) -> tuple[int, list[float]]:
    """An actor's traffic without its work. Returns the steps sent, and each wait for weights."""
    broker, name = Broker(run.address, Stop()), f"actor-{number}"
    blobs = stream(own := messages[number::CROWD], run.plan, name)
    figures = {"exploration": [0.1], "steps_per_second": CROWD_SPEED, "mean_return": None}
    heartbeat = Heartbeat(actor=name, host="here", waiting=0, **figures)
    sent, waits, steps = 0, [], 0
    # Staggered, as actors that started at different times are.
    next_message, next_weights = 64 * (1 + number / CROWD), WEIGHTS_EVERY * number / CROWD
    for tick in count():
        due = start + (tick + number % 16 / 16) * POLL_SECONDS
        time.sleep(max(0, due - time.monotonic()))
        if (steps := tick * POLL_SECONDS * CROWD_SPEED) > CROWD_SECONDS * CROWD_SPEED:
            break
        broker.signals()
        if tick * POLL_SECONDS % HEARTBEAT_SECONDS == 0:
            fleet.beat(broker, heartbeat)
        if steps >= next_message:
            broker.push(next(blobs))
            sent, next_message = sent + 1, next_message + 64
        if steps >= next_weights:
            assert broker.get("params")
            waits.append(time.monotonic() - due)
            next_weights += WEIGHTS_EVERY
    lasts = (own[serial % len(own)].rows["last"] for serial in range(sent))
    return sum(int((~last[0, 3:67]).sum()) for last in lasts), waits


def crowd(task: str, folder: Path) -> Result:
    """The paper's network is 13 MB. A wait counts from the moment that the weights were due."""
    messages = one_env_each(recording(task, folder))
    paper = "run.preset=paper", "agent.n_step=5", "learner.threads=1", "learner.publish_every=10"
    with live_run(*TASKS[task], *paper, *FREE_LEARNER) as run, ThreadPoolExecutor(CROWD) as threads:
        start, busy = time.monotonic() + 3, sum(run.server.cpu_times()[:2])
        acting = [threads.submit(pretend_to_act, run, messages, n, start) for n in range(CROWD)]
        sent, waits = zip(*(actor.result() for actor in acting), strict=True)
        elapsed, busy = time.monotonic() - start, sum(run.server.cpu_times()[:2]) - busy
        traffic = run.broker.call(lambda client: client.info("stats"))
        wait_for(lambda: not run.broker.queue_length())
        run.status()
        status, every_wait = run.status(), [wait for own in waits for wait in own]
    return {
        "Steps/s": round(sum(sent) / elapsed),
        "Steps lost": sum(sent) - status.env_steps,
        "Median wait for weights, s": round(median(every_wait), 2),
        "Longest": round(max(every_wait), 2),
        "Redis: MB/s out": round(traffic["total_net_output_bytes"] / elapsed / 1e6),
        "Share of a core": round(busy / elapsed, 2),
    }
