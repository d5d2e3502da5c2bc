"""What saving and resuming a large replay cost a real learner."""

import tempfile
import time
from itertools import pairwise
from math import inf
from pathlib import Path

from fleet_load import feed
from harness import Result
from live_run import live_run, wait_for
from recordings import TASKS, recording, stream

SIZE = 1_000_000
FILLING_SECONDS = 45


def peak_bytes(pid: int) -> int:
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return 1024 * int(fields["VmHWM"].split()[0])


def snapshot(task: str, folder: Path) -> Result:
    """The first snapshot comes when the replay is full, so it writes all of it.

    The network is tiny and is published after each update, so that a pause shows in its versions.
    """
    tiny = "network.convolutions=[[2, 8, 8]]", "network.hidden=[]", "learner.publish_every=1"
    free = "replay.samples_per_insert=0", "replay.batch_size=32", f"replay.capacity={SIZE}"
    settings = *TASKS[task], *tiny, *free, f"learner.checkpoint_seconds={FILLING_SECONDS}"
    messages = recording(task, folder)
    with tempfile.TemporaryDirectory() as name:
        saves, changes = Path(name, "checkpoints"), []
        with live_run(*settings, folder=name) as run:
            run.status()
            empty = run.learner.memory_info().rss
            feed(run, stream(messages, run.plan), SIZE // 1024 + 1)
            assert not list(saves.glob("*.checkpoint")), "the replay was not full in time"
            version, steady, end = None, run.learner.memory_info().rss, inf
            while time.time() < end + 2:
                if version != (version := run.broker.get("params:version")):
                    changes.append(time.time())
                if (saves / "replay/index").exists():
                    end = min(end, time.time())
                time.sleep(0.005)
            changes.append(time.time())
            writing = end - next(saves.glob("*.checkpoint")).stat().st_mtime
            held = run.status().replay_size
        started = time.monotonic()
        with live_run(*settings, folder=name) as run:
            resuming = time.monotonic() - started
            wait_for(lambda: run.status().updates_per_second)
            assert run.status().replay_size == held
            peak = peak_bytes(run.learner.pid)
        on_disk = sum(path.stat().st_size for path in saves.glob("replay/*"))
    return {
        "Longest pause, s": round(max(after - before for before, after in pairwise(changes)), 2),
        "Writing, s": round(writing, 1),
        "MB on disk": round(on_disk / 1e6),
        "Start and resume, s": round(resuming, 1),
        "Empty learner, MB": round(empty / 1e6),
        "Full": round(steady / 1e6),
        "Peak on resuming": round(peak / 1e6),
    }
