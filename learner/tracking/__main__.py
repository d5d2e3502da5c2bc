"""The tracking process. Its input ends when the learner does, however that ends."""

import os
import select
import signal
import sys
import threading
from pathlib import Path

from apex_mesh.common.base.process import start_role
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.learner.tracking.follower import Follower
from apex_mesh.learner.tracking.process import PARTING_SECONDS

PAUSE_SECONDS = 5


def main(name: str, folder: str) -> None:
    start_role("tracker")  # it outlasts a signal to all, to send the learner's last news
    os.nice(10)
    follower = Follower(RunFolder(Path(folder)), name)
    threading.Thread(target=_end_after_the_learner, daemon=True).start()
    follower.step()
    while not select.select([sys.stdin], [], [], PAUSE_SECONDS)[0]:
        follower.step()
    sys.exit(0 if follower.step(is_last=True) else 1)


def _end_after_the_learner() -> None:
    """A call to a tracker may hang."""
    os.read(sys.stdin.fileno(), 1)
    signal.alarm(PARTING_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
