"""What a real learner and its Redis do under the load of a fleet."""

import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, cycle, islice
from pathlib import Path
from statistics import fmean, median

from harness import Result
from live_run import LiveRun, live_run, role, running, wait_for
from recordings import TASKS, one_env_each, recording, stream

from apex_mesh.actor.loop import HEARTBEAT_SECONDS, POLL_SECONDS
from apex_mesh.common.base.process import Stop
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Heartbeat

ARRIVALS = 12_500
"""Transitions per second, from the fleet of the Ape-X paper."""
CROWD, CROWD_SPEED, CROWD_MESSAGES, WEIGHTS_EVERY = 256, 50, 32, 400
_SINK = bytearray(2**20)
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


def download(connection: socket.socket, key: str) -> None:
    """A GET whose reply is dropped unread, which spares this machine the work of 256 others."""
    connection.sendall(f"GET {key}\r\n".encode())
    header = b""
    while not header.endswith(b"\n"):
        header += connection.recv(1)
    left = int(header[1:]) + 2
    assert left > 10**7
    while left:
        left -= connection.recv_into(_SINK, min(left, len(_SINK)), socket.MSG_WAITALL)


def pretend_to_act(run: LiveRun, blobs: list[bytes], number: int, start: float) -> list[float]:
    """An actor's traffic without its work. Returns each wait for weights."""
    broker, name = Broker(run.address, Stop()), f"actor-{number}"
    connection = socket.create_connection(("127.0.0.1", int(run.address.url.rpartition(":")[2])))
    figures = {"exploration": [0.1], "steps_per_second": CROWD_SPEED, "mean_return": None}
    heartbeat = Heartbeat(actor=name, host="here", waiting=0, **figures)
    # Staggered, as actors that started at different times are.
    sent, waits, next_weights = 0, [], WEIGHTS_EVERY * number / CROWD
    for tick in count():
        due = start + (tick + number % 16 / 16) * POLL_SECONDS
        time.sleep(max(0, due - time.monotonic()))
        steps = tick * POLL_SECONDS * CROWD_SPEED
        broker.signals()
        if tick * POLL_SECONDS % HEARTBEAT_SECONDS == 0:
            fleet.beat(broker, heartbeat)
        if steps >= next_weights:
            download(connection, broker.key("params"))
            waits.append(time.monotonic() - due)
            next_weights += WEIGHTS_EVERY
        if steps >= 64 * (sent + number / CROWD):
            if sent == len(blobs):
                break
            broker.push(blobs[sent])
            sent += 1
    connection.close()
    return waits


def crowd(task: str, folder: Path) -> Result:
    """The paper's network is 13 MB. A wait counts from the moment that the weights were due.

    The learner is paced to two updates and one publication a second, which leaves it the cores.
    """
    messages = one_env_each(recording(task, folder))
    paper = "run.preset=paper", "agent.n_step=5", "learner.threads=1", "learner.publish_every=2"
    paced = *FREE_LEARNER, f"replay.samples_per_insert={2 * 32 / (CROWD * CROWD_SPEED)}"
    each = [list(islice(cycle(messages[n::CROWD]), CROWD_MESSAGES)) for n in range(CROWD)]
    sent = sum(int((~m.rows["last"][0, 3:67]).sum()) for own in each for m in own)
    with live_run(*TASKS[task], *paper, *paced) as run, ThreadPoolExecutor(CROWD) as threads:
        blobs = [
            list(islice(stream(own, run.plan, f"actor-{n}"), CROWD_MESSAGES))
            for n, own in enumerate(each)
        ]
        start, busy = time.monotonic() + 2, sum(run.server.cpu_times()[:2])
        acting = [threads.submit(pretend_to_act, run, blobs[n], n, start) for n in range(CROWD)]
        waits = [wait for actor in acting for wait in actor.result()]
        elapsed, busy = time.monotonic() - start, sum(run.server.cpu_times()[:2]) - busy
        traffic = run.broker.call(lambda client: client.info("stats"))
        wait_for(lambda: not run.broker.queue_length())
        run.status()
        status = run.status()
    return {
        "Steps/s": round(sent / elapsed),
        "Steps lost": sent - status.env_steps,
        "Median wait for weights, s": round(median(waits), 2),
        "Longest": round(max(waits), 2),
        "Redis: MB/s out": round(traffic["total_net_output_bytes"] / elapsed / 1e6),
        "Share of a core": round(busy / elapsed, 2),
    }
