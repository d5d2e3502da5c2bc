"""A process that holds copies of an env, and answers calls to them. It never imports torch.

Workers are forked from a server that has imported NumPy and Gymnasium and nothing of the user's.
So each starts in milliseconds, shares that memory, and inherits no instance of a simulator.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize, get_temp_dir, register_after_fork
from types import ModuleType
from typing import Any, cast

import numpy as np

from apex_mesh.common.base.credentials import scrubbed
from apex_mesh.common.base.process import Stop, Stopped, Timer, ending
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.failures import EnvFailure, as_failure
from apex_mesh.common.envs.lookup import inherit, registration_of
from apex_mesh.common.workers.output import redirect_env_output
from apex_mesh.common.workers.supervisor import CLOSE_SECONDS, HURRIED_SECONDS, supervise
from apex_mesh.common.workers.timeouts import SURE_SECONDS

log = logging.getLogger(__name__)
ENDING_SECONDS = CLOSE_SECONDS + 10
"""A supervisor has ended by then."""
LONGEST_TEMPORARY_FOLDER = 60
"""The server listens in it, and a unix socket's whole path may have about 100 bytes."""


class _Interrupted(BaseException):
    """SIGTERM, in a worker."""


def start_fork_server() -> None:
    """Returns at once. Workers start sooner if this was called early."""
    from multiprocessing import forkserver

    if len(os.fsencode(usual := tempfile.gettempdir())) > LONGEST_TEMPORARY_FOLDER:
        tempfile.tempdir = "/tmp"
        get_temp_dir()  # it keeps its answer
        tempfile.tempdir = usual
    forkserver.set_forkserver_preload([f"{__package__}.pool"])
    forkserver.ensure_running()


class Worker:
    """Owns a supervisor, and its child that holds what `make(settings, *arguments)` returns.

    One thread calls it. Each `ask` needs one `answer`, and the caller is free in between.
    """

    def __init__(
        self, make: Callable[..., Any], settings: EnvSettings, *arguments: Any, fork: bool = False
    ) -> None:
        """A caller without threads, torch or an env may `fork` itself, and spare the server."""
        if not fork:
            start_fork_server()
        self.env_id, self.failed = settings.id, False
        self.pipe, far_end = multiprocessing.Pipe()
        self._lifeline, far_lifeline = multiprocessing.Pipe()
        processes: Any = multiprocessing.get_context("fork" if fork else "forkserver")
        work = partial(_serve, far_end, registration_of(settings.id), make, settings, *arguments)
        self.supervisor = processes.Process(target=supervise, args=(far_lifeline, far_end, work))
        for end in self.pipe, self._lifeline:
            register_after_fork(end, Connection.close)  # or a fork would never see it close
            Finalize(self, end.close, exitpriority=0)  # at exit, before processes are waited for
        with far_end, far_lifeline, _main_module_hidden():
            self.supervisor.start()

    def ask(self, method: str, *arguments: Any) -> None:
        with suppress(ConnectionError):  # the answer says what became of it
            self.pipe.send((method, arguments))

    def answer(self) -> Any:
        try:
            answer = self.pipe.recv()
        except (EOFError, OSError):
            status, where = self._report()
            how = ending(status) if status else "has died"
            raise EnvFailure(f"The process of {self.env_id} {how}.{where}", how) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def answer_within(self, seconds: float = inf, stop: Stop | None = None) -> Any:
        started, warnings = time.monotonic(), Timer(SURE_SECONDS)
        while not self.pipe.poll(0.05):
            if warnings.due():
                log.warning("Still waiting for %s, up to actor.hung_seconds.", self.env_id)
            if stop and stop.requested:
                raise Stopped
            if time.monotonic() - started > seconds:
                raise self.give_up(seconds)
        return self.answer()

    def give_up(self, waited: float) -> EnvFailure:
        """Has a worker that hangs ended, and returns the failure."""
        with suppress(OSError):
            self._lifeline.send_bytes(b"hung")
        return EnvFailure(
            f"{self.env_id} did not answer for {waited:.3g} s, and was ended. If it may take "
            f"longer, set actor.hung_seconds.{self._report()[1]}",
            "hung",
        )

    def release(self) -> None:
        """The worker closes its env and ends, in its own time."""
        self.pipe.close()
        self._lifeline.close()

    def close(self) -> None:
        close_workers([self])

    def _report(self) -> tuple[int | None, str]:
        self.failed = True
        try:
            if self._lifeline.poll(HURRIED_SECONDS):
                status, frames = self._lifeline.recv()
                return status, "\n".join([" It was in:", *frames]) if frames else ""
        except (
            EOFError,
            OSError,
        ):  # the supervisor itself was killed, and has left its group behind
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(cast(int, self.supervisor.pid), signal.SIGKILL)
        return None, ""


def close_workers(workers: Collection[Worker]) -> None:
    """All close their envs at once."""
    for worker in workers:
        worker.release()
    deadline = time.monotonic() + ENDING_SECONDS
    for worker in workers:
        worker.supervisor.join(max(0.0, deadline - time.monotonic()))
    if cut_off := [
        worker for worker in workers if worker.supervisor.exitcode and not worker.failed
    ]:
        log.warning("close() did not finish in %d copies of %s.", len(cut_off), cut_off[0].env_id)


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Or each worker would run the user's script again, with its imports of torch."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _serve(
    pipe: Connection,
    registration: dict[str, bytes],
    make: Callable[..., Any],
    settings: EnvSettings,
    *rest: Any,
) -> None:
    """Ends when the other end of the pipe closes, which it also does when its owner is killed."""
    interruptible = True

    def interrupt(*_: object) -> None:
        if interruptible:
            raise _Interrupted

    signal.signal(signal.SIGTERM, interrupt)
    os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))
    redirect_env_output()
    del sys.argv[1:]
    inherit(registration)
    multiprocessing.set_start_method(None, force=True)  # an env may start processes its own way
    gc.enable()
    np.random.seed()  # all forks would otherwise draw the same numbers from it
    held = None
    try:
        held = make(settings, *rest)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(held, method)(*arguments))
    except (Exception, SystemExit) as error:
        interruptible = False
        failure = as_failure(error, settings.id)
        message = scrubbed(failure.message, settings.model_dump(mode="json"))
        failure.args, vars(failure)["message"] = (message,), message
        with suppress(ConnectionError):
            pipe.send(failure)
    finally:
        interruptible = False
        pipe.close()
        if held is not None:
            held.close()
