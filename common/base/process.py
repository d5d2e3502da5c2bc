"""What every long-running role needs: a stop flag, watched threads, timers and rate meters."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from apex_mesh.common.base.platforms import require_unix


class Stopped(Exception):
    """A wait was given up because the process is stopping."""


class Stop:
    """A flag that signal handlers may set. `threading.Event` takes a lock, so it may deadlock."""

    def __init__(self) -> None:
        self.requested = False

    def request(self, *_: object) -> None:
        self.requested = True

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self.requested and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.02))


def start_role(name: str) -> Stop:
    """Set up a process's log, and turn the signals that would end it into a request to stop."""
    require_unix()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(f"%(asctime)s {name}: %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("apex_mesh")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    del sys.argv[1:]  # a user's module may parse them
    stop = Stop()
    interrupts: list[float] = []

    def interrupt(*_: object) -> None:
        stop.request()
        interrupts.append(time.monotonic())
        # A second Ctrl-C gets out of a blocked env. Wrappers that relay one press do it at once.
        if interrupts[-1] - interrupts[0] > 1:
            os._exit(1)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, stop.request)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, stop.request)
    return stop


def ending(status: int) -> str:
    """How a process ended, from its exit status. That is negative after a signal."""
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: f" ({number.name})" for number in signal.Signals}
    return f"was killed by signal {-status}{names.get(-status, '')}"


@contextmanager
def loading() -> Iterator[None]:
    """For slow imports. The garbage collector would search their objects again and again, which
    costs a fifth of the time that torch takes to load.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def background(
    step: Callable[[], object],
    stop: Stop,
    pause: float = 0.0,
    prepare: Callable[[], object] = lambda: None,
) -> Iterator[None]:
    """Repeat `step` in a thread. If it raises, the process stops and the block raises that."""
    failures: list[BaseException] = []

    def repeat() -> None:
        try:
            prepare()
            with suppress(Stopped):
                while not stop.requested:
                    step()
                    stop.sleep(pause)
        except BaseException as error:
            failures.append(error)
            stop.request()

    thread = threading.Thread(target=repeat, name=step.__qualname__, daemon=True)
    thread.start()
    try:
        with suppress(Stopped):
            yield
    finally:
        stop.request()
        thread.join()
    if failures:
        raise failures[0]


class Timer:
    """Is due at most once every `seconds`."""

    def __init__(self, seconds: float, due_now: bool = False) -> None:
        self.seconds = seconds
        self._next = time.monotonic() + (0 if due_now else seconds)

    def due(self) -> bool:
        now = time.monotonic()
        if now < self._next:
            return False
        self._next = now + self.seconds
        return True


class RunningClock:
    """Leaves out the time for which this process was frozen, as by Ctrl-Z or a scheduler."""

    FROZEN_SECONDS, FROZEN_CPU_SHARE = 3.0, 0.02

    def __init__(self) -> None:
        self._then: tuple[float, float] | None = None

    def lap(self) -> float:
        """The seconds since the last call."""
        now = time.monotonic(), time.process_time()
        then, self._then = self._then or now, now
        seconds, worked = now[0] - then[0], now[1] - then[1]
        return 0 if max(self.FROZEN_SECONDS, worked / self.FROZEN_CPU_SHARE) < seconds else seconds


class Meter:
    """How fast some totals grew over the last few seconds."""

    SECONDS = 5.0

    def __init__(self) -> None:
        self._readings: deque[tuple[float, tuple[float, ...]]] = deque()

    def rates(self, *totals: float) -> list[float]:
        now = time.monotonic()
        self._readings.append((now, totals))
        while len(self._readings) > 2 and now - self._readings[1][0] >= self.SECONDS:
            self._readings.popleft()
        then, earlier = self._readings[0]
        elapsed = max(now - then, 1e-9)
        return [(new - old) / elapsed for new, old in zip(totals, earlier, strict=True)]
