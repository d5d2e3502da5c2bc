"""Gets an actor out of an env that hangs in its own process."""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from apex_mesh.actor.watchdog import Watchdog
from apex_mesh.common.base.process import Stop
from apex_mesh.common.envs.keeper import CLOSE_SECONDS
from apex_mesh.common.envs.patience import SURE_SECONDS

log = logging.getLogger(__name__)
AFTER_FAILURE = "--after-failure"
PAUSE_SECONDS = 0.5


def stand_by(watchdog: Watchdog, stop: Stop) -> None:
    """From now on, a hang makes this process start afresh, with its envs in workers."""
    folder = Path.cwd()

    def watch() -> None:
        suspected, stopping = False, 0.0
        while True:
            # An env that spins while it holds the GIL stops this thread. Then the timer, which
            # counts CPU time, kills the process.
            signal.setitimer(signal.ITIMER_VIRTUAL, SURE_SECONDS + watchdog.limit)
            time.sleep(PAUSE_SECONDS)
            stopping += PAUSE_SECONDS * stop.requested
            if watchdog.in_a_block and stopping > min(watchdog.limit, CLOSE_SECONDS):
                log.warning("An env does not answer, so it is left without close().")
                _end_children()
                os._exit(1)
            if (hangs := watchdog.check()) and suspected and not stop.requested:
                # It is seen twice, as this whole process may have been frozen.
                _start_afresh(folder)
            suspected = hangs

    threading.Thread(target=watch, name="rescue", daemon=True).start()


def _start_afresh(folder: Path) -> None:
    """It keeps its process id, so whoever started it need not know."""
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    _end_children()
    os.chdir(folder)
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:], AFTER_FAILURE])


def _end_children() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
