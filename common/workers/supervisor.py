"""A worker's parent, which sees to it that nothing of the env outlives the worker or its owner.

It runs none of the user's code, so it cannot hang or crash with it. On Linux it inherits the
env's orphans, even those that have made themselves daemons.
"""

import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NoReturn

import psutil

from apex_mesh.common.base.platforms import adopt_orphans, signal_when_orphaned

STEP_SECONDS, CLOSE_SECONDS = 1.0, 60.0
"""What a worker gets to finish its step before that is interrupted, and then to close its env."""
HURRIED_SECONDS = 2.0
"""What a hung worker gets to close its env, and what the env's processes get after SIGTERM."""
STACK_SECONDS = 1.0
"""What a hung worker gets to say where it is. Its owner waits for HURRIED_SECONDS."""


def supervise(lifeline: Connection, pipe: Connection, work: Callable[[], object]) -> NoReturn:
    """Does `work` in a child, which alone keeps `pipe`.

    When `lifeline` closes, the child is ended. When anything comes through it, the child hangs.
    The answer is its exit status, or None if it hangs, and where it was.
    """
    os.setpgid(0, 0)  # whoever kills the owner's group must leave the supervisor to clear up
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, the env's programs lose this
    adopt_orphans()
    stacks, stack_sink = os.pipe()
    if (worker := os.fork()) == 0:
        lifeline.close()
        _work(work, stack_sink)
    pipe.close()
    os.set_blocking(stacks, False)
    reaped = threading.Event()
    threading.Thread(target=_watch, args=(lifeline, worker, stacks, reaped), daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    reaped.set()
    _report(lifeline, status := os.waitstatus_to_exitcode(ended[1]), _read_stack(stacks, 0))
    _end_descendants()
    os._exit(status != 0)


def _work(work: Callable[[], object], stack_sink: int) -> NoReturn:
    signal_when_orphaned(signal.SIGKILL)
    faulthandler.enable(stack_sink, all_threads=False)
    faulthandler.register(signal.SIGUSR2, stack_sink, all_threads=False)
    try:
        work()
        sys.stdout.flush()
    finally:
        os._exit(0)  # it waits for no thread and no process that the env has left


def _watch(lifeline: Connection, worker: int, stacks: int, reaped: threading.Event) -> None:
    def send_after(seconds: float, number: int) -> None:
        if not reaped.wait(seconds):
            with suppress(ProcessLookupError):
                os.kill(worker, number)

    try:
        lifeline.recv_bytes()
    except (EOFError, OSError):
        send_after(STEP_SECONDS, signal.SIGTERM)
        send_after(CLOSE_SECONDS, signal.SIGKILL)
    else:
        send_after(0, signal.SIGUSR2)
        _report(lifeline, None, _read_stack(stacks, STACK_SECONDS))
        send_after(0, signal.SIGTERM)
        send_after(HURRIED_SECONDS, signal.SIGKILL)


def _read_stack(stacks: int, seconds: float) -> str:
    """It comes in many small writes, innermost frame first, and so ends with `supervise`."""
    stack, deadline = b"", time.monotonic() + seconds
    while b" in supervise\n" not in stack and wait([stacks], max(0.0, deadline - time.monotonic())):
        with suppress(BlockingIOError):  # the supervisor's other thread has taken it
            stack += os.read(stacks, 2**16)
    return stack.decode(errors="replace")


def _report(lifeline: Connection, status: int | None, stack: str) -> None:
    frames = (line for line in stack.splitlines() if line.startswith("  File "))
    ours = tuple(str(Path(__file__).parents[1] / folder) for folder in ("envs", "workers"))
    own = takewhile(lambda frame: not any(folder in frame for folder in ours), frames)
    with suppress(OSError):
        lifeline.send((status, list(own)[::-1]))


def _end_descendants() -> None:
    """The last round is for any that were started during the one before."""
    for number in signal.SIGTERM, signal.SIGKILL, signal.SIGKILL:
        left = psutil.Process().children(recursive=True) if _has_children() else []
        for process in left:
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + HURRIED_SECONDS
        while left and _has_children() and time.monotonic() < deadline:
            time.sleep(0.005)


def _has_children() -> bool:
    """Much cheaper than listing them."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True
