"""One Redis and a real learner under 2,000 simulated actors, with 7 MB of weights.

Each has an actor's traffic without its work: the same polls, heartbeats and downloads, and messages
of recorded steps. It does not decode the weights, which would take 2,000 machines.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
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
ACTORS_ON_A_MACHINE = {"16 on a machine": 16, "each on its own machine": 1}
SETTINGS = (
    *TASKS["8 floats"],
    *("network.hidden=[1320, 1320]", "replay.batch_size=32", "learner.publish_every=2"),
    f"replay.samples_per_insert={4 * 32 / (ACTORS * STEPS_PER_SECOND)}",
)
"""The learner is paced to four updates and two publications a second, which leaves it the cores."""


class PretendActor:
    def __init__(self, run: LiveRun, name: str, size: int, machine: Path) -> None:
        self.broker = Broker(run.address, Stop())
        self.downloads, self.actors, self.arrivals = (
            Downloads(self.broker, size, machine),
            ACTORS,
            [],
        )
        figures = {"exploration": [0.1], "steps_per_second": STEPS_PER_SECOND, "mean_return": None}
        self.heartbeat = Heartbeat(actor=name, host=machine.name, waiting=0, **figures)
        self.beats = Timer(HEARTBEAT_SECONDS * fleet.slowdown(ACTORS), due_now=True)

    def act(self, blobs: list[bytes], start: float) -> None:
        time.sleep(max(0, start - time.monotonic()))
        pause = POLL_SECONDS * fleet.slowdown(ACTORS)
        for blob in blobs:
            ready = time.monotonic() + SEGMENT / STEPS_PER_SECOND
            while (left := ready - time.monotonic()) > 0:
                self.poll()
                time.sleep(min(left, pause))
            self.broker.push(blob)
        self.downloads.close()

    def poll(self) -> None:
        while True:
            if self.beats.due():
                self.actors = fleet.beat(self.broker, self.heartbeat)[1]
            if (signals := self.broker.signals()).queue_length < MAX_QUEUE:
                break
            time.sleep(pause_seconds(self.actors))
        if self.downloads.fetch(signals.learner or "", max(2, self.actors))[0] is not None:
            self.arrivals.append(time.monotonic())


def crowd(task: str, folder: Path) -> Result:
    messages = one_env_each(recording("8 floats", folder))
    each = [list(islice(cycle(messages), n % 512, n % 512 + MESSAGES)) for n in range(ACTORS)]
    sent = sum(int((~m.rows["last"][0, :SEGMENT]).sum()) for own in each for m in own)
    with (
        live_run(*SETTINGS) as run,
        tempfile.TemporaryDirectory(
            dir="/dev/shm" if Path("/dev/shm").is_dir() else None
        ) as machines,
        ThreadPoolExecutor(ACTORS) as threads,
    ):
        size, actors, blobs = len(run.broker.get("params") or b""), [], []
        for n, own in enumerate(each):
            (machine := Path(machines, str(n // ACTORS_ON_A_MACHINE[task]))).mkdir(exist_ok=True)
            actors.append(PretendActor(run, f"actor-{n}", size, machine))
            blobs.append(list(islice(stream(own, run.plan, f"actor-{n}"), MESSAGES)))
        start, spread = time.monotonic() + 3, SEGMENT / STEPS_PER_SECOND / ACTORS
        acting = [threads.submit(a.act, blobs[n], start + n * spread) for n, a in enumerate(actors)]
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
            elapsed / median(len(a.arrivals) for a in actors), 1
        ),
        "Fewest weights for an actor": min(len(actor.arrivals) for actor in actors),
        "Redis: MB/s out": round(traffic["total_net_output_bytes"] / elapsed / 1e6),
        "Share of a core": round(busy / elapsed, 2),
    }
