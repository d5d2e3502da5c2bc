"""An env worker: a process that holds one env, and answers calls to it. It never imports torch.

Workers are forked from a server that has imported NumPy and Gymnasium and nothing of the user's.
So each starts in milliseconds, shares that memory, and inherits no instance of a simulator.
"""

import gc
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize, register_after_fork
from types import ModuleType
from typing import Any

import numpy as np

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.settings import EnvSettings

CLOSE_SECONDS = 3.0
_PROCESSES = multiprocessing.get_context("forkserver")


def start_fork_server() -> None:
    """Returns at once. Workers start sooner if this was called early."""
    _PROCESSES.set_forkserver_preload([f"{__package__}.pool"])
    multiprocessing.forkserver.ensure_running()


class Worker:
    """Owns one process, which holds what `make(settings, *arguments)` returns.

    One thread calls it. Each `ask` needs one `answer`, and the caller is free in between.
    """

    def __init__(
        self, make: Callable[..., Any], settings: EnvSettings, *arguments: Any, fork: bool = False
    ) -> None:
        """A caller without threads, torch or an env may `fork` itself, and spare the server."""
        if not fork:
            start_fork_server()
        self._env_id = settings.id
        self.pipe, far_end = multiprocessing.Pipe()
        processes = multiprocessing.get_context("fork") if fork else _PROCESSES
        self.process = processes.Process(target=_serve, args=(far_end, make, settings, *arguments))
        register_after_fork(self.pipe, Connection.close)  # or a fork would never see this end close
        with far_end, _main_module_hidden():
            self.process.start()
        # Runs at exit before processes are waited for, so that this one ends.
        Finalize(self, self.pipe.close, exitpriority=0)

    def ask(self, method: str, *arguments: Any) -> None:
        with suppress(ConnectionError):  # the answer says what became of it
            self.pipe.send((method, arguments))

    def answer(self) -> Any:
        try:
            answer = self.pipe.recv()
        except (EOFError, OSError):
            raise RunError(f"The process of {self._env_id} has died.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        close_workers([self])


def close_workers(workers: Collection[Worker]) -> None:
    """All close their envs at once, and those that take too long are killed."""
    for worker in workers:
        worker.pipe.close()
    deadline = time.monotonic() + CLOSE_SECONDS
    for worker in workers:
        worker.process.join(max(0.0, deadline - time.monotonic()))
        worker.process.kill()


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Or each worker would run the user's script again, with its imports of torch."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _serve(pipe: Connection, make: Callable[..., Any], settings: EnvSettings, *rest: Any) -> None:
    """Ends when the other end of the pipe closes, which it also does when its owner is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.dup2(2, 1)  # what an env prints must not mix with a command's result
    multiprocessing.set_start_method(None, force=True)  # an env may start processes its own way
    gc.enable()
    np.random.seed()  # all forks would otherwise draw the same numbers from it
    try:
        with closing(make(settings, *rest)) as held:
            while True:
                method, arguments = pipe.recv()
                pipe.send(getattr(held, method)(*arguments))
    except Exception as error:
        fault = RunError(f"{settings.id} raised:\n{traceback.format_exc().rstrip()}")
        with suppress(ConnectionError):
            pipe.send(error if isinstance(error, ConfigError) else fault)
