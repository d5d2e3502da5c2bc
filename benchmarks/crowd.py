"""One Redis and a real learner under 2,000 simulated actors, with 7 MB of weights.

Each has an actor's traffic without its work: the same polls, heartbeats and downloads, and messages
of recorded steps. It does not decode the weights, which would take 2,000 machines.
"""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from heapq import heappop, heappush
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from harness import Result
from live_run import LiveRun, live_run, wait_for
from recordings import TASKS, one_env_each, recording, stream

from apex_mesh.actor.downloads import Downloads
from apex_mesh.actor.loop import HEARTBEAT_SECONDS, POLL_SECONDS, pause_seconds
from apex_mesh.common.base.process import Stop, Timer
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Heartbeat

ACTORS, STEPS_PER_SECOND, MESSAGES, SEGMENT, MAX_QUEUE = 2000, 20, 40, 64, 256
THREADS = 4
ACTORS_ON_A_MACHINE = {"16 on a machine": 16, "each on its own machine": 1}
SETTINGS = (
    *TASKS["8 floats"],
    *("network.hidden=[1320, 1320]", "replay.batch_size=32", "learner.publish_every=2"),
    f"replay.samples_per_insert={4 * 32 / (ACTORS * STEPS_PER_SECOND)}",
)
"""The learner is paced to four updates and two publications a second, which leaves it the cores."""


class PretendActor:
    """Its generators yield the time at which they want to go on."""

    def __init__(self, run: LiveRun, name: str, size: int, machine: Path, alone: bool) -> None:
        self.broker, self.alone = Broker(run.address, Stop()), alone
        self.downloads = Downloads(self.broker, size, machine)
        self.actors, self.arrivals = ACTORS, 0
        figures = {"exploration": [0.1], "steps_per_second": STEPS_PER_SECOND, "mean_return": None}
        self.heartbeat = Heartbeat(actor=name, host=machine.name, waiting=0, **figures)
        self.beats = Timer(HEARTBEAT_SECONDS * fleet.slowdown(ACTORS), due_now=True)

    def act(self, blobs: list[bytes], start: float) -> Iterator[float]:
        yield start
        for blob in blobs:
            ready = time.monotonic() + SEGMENT / STEPS_PER_SECOND
            while time.monotonic() < ready:
                yield from self.poll()
                yield min(ready, time.monotonic() + POLL_SECONDS * fleet.slowdown(ACTORS))
            self.broker.push(blob)
        self.downloads.close()

    def poll(self) -> Iterator[float]:
        while True:
            if self.beats.due():
                self.actors = fleet.beat(self.broker, self.heartbeat)[1]
            if (signals := self.broker.signals()).queue_length < MAX_QUEUE:
                break
            yield time.monotonic() + pause_seconds(self.actors)
        if self.downloads.fetch(signals.learner or "", max(2, self.actors))[0] is not None:
            self.arrivals += 1
            if self.alone:  # or this machine would hold the copies of 2,000
                self.downloads.close()


def take_turns(actors: list[Iterator[float]]) -> None:
    """A thread for each would spend both cores on Python's lock."""
    due = [(0.0, number) for number in range(len(actors))]
    while due:
        when, number = heappop(due)
        time.sleep(max(0, when - time.monotonic()))
        if later := next(actors[number], None):
            heappush(due, (later, number))


def crowd(task: str, folder: Path) -> Result:
    messages = one_env_each(recording("8 floats", folder))
    each = [list(islice(cycle(messages), n % 512, n % 512 + MESSAGES)) for n in range(ACTORS)]
    sent = sum(int((~m.rows["last"][0, :SEGMENT]).sum()) for own in each for m in own)
    with (
        live_run(*SETTINGS) as run,
        tempfile.TemporaryDirectory(
            dir="/dev/shm" if Path("/dev/shm").is_dir() else None
        ) as machines,
        ThreadPoolExecutor(THREADS) as threads,
    ):
        size, actors, blobs = len(run.broker.get("params") or b""), [], []
        together = ACTORS_ON_A_MACHINE[task]
        for n, own in enumerate(each):
            (machine := Path(machines, str(n // together))).mkdir(exist_ok=True)
            actors.append(PretendActor(run, f"actor-{n}", size, machine, together == 1))
            blobs.append(list(islice(stream(own, run.plan, f"actor-{n}"), MESSAGES)))
        start, spread = time.monotonic() + 3, SEGMENT / STEPS_PER_SECOND / ACTORS
        lives = [actor.act(blobs[n], start + n * spread) for n, actor in enumerate(actors)]
        acting = [threads.submit(take_turns, lives[n::THREADS]) for n in range(THREADS)]
        time.sleep(max(0, start - time.monotonic()))
        busy = sum(run.server.cpu_times()[:2])
        time.sleep(20)
        live = run.status().actors
        for future in acting:
            future.result()
        elapsed, busy = time.monotonic() - start, sum(run.server.cpu_times()[:2]) - busy
        traffic = run.broker.call(lambda client: client.info("stats"))
        wait_for(lambda: not run.broker.queue_length())
        run.status()
        status = run.status()
    return {
        "Weights, MB": round(size / 1e6, 1),
        "Live actors": live,
        "Steps/s": round(sent / elapsed),
        "Steps lost": sent - status.env_steps,
        "Seconds between an actor's weights": round(
            elapsed / median(actor.arrivals for actor in actors), 1
        ),
        "Fewest weights for an actor": min(actor.arrivals for actor in actors),
        "Redis: MB/s out": round(traffic["total_net_output_bytes"] / elapsed / 1e6),
        "Share of a core": round(busy / elapsed, 2),
    }
