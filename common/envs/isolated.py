"""An env in a process of its own, for simulators that allow one instance per process."""

import logging
import multiprocessing
import signal
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any

import gymnasium as gym

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.modules import module_of
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.make import Env, make_env

log = logging.getLogger(__name__)
CLOSE_SECONDS = 3


def open_env(settings: EnvSettings) -> Env:
    return IsolatedEnv(settings) if settings.isolate else make_env(settings)


def refuses_a_twin(settings: EnvSettings) -> bool:
    """Whether a user's env, of which one is open and reset, raises when a second one starts."""
    if module_of(settings.id) is None:
        return False
    try:
        with closing(make_env(settings)) as twin:
            twin.reset(seed=1)
    except Exception as error:
        log.info("A second env failed with %r, so each gets a process of its own.", error)
        return True
    return False


class IsolatedEnv(gym.Env[Any, Any]):
    """A step that was begun runs while the caller attends to other envs."""

    def __init__(self, settings: EnvSettings) -> None:
        self._id, self._stepping = settings.id, False
        processes = multiprocessing.get_context("spawn")  # a fork would inherit an instance
        self._pipe, far_end = processes.Pipe()
        self._process = processes.Process(target=_serve, args=(settings, far_end))
        with far_end:
            self._process.start()
        # Runs at exit before processes are waited for, so that this one ends.
        Finalize(self, self._pipe.close, exitpriority=0)
        self.observation_space, self.action_space, self.metadata = self._answer()

    def reset(self, **arguments: Any) -> Any:
        self._ask("reset", **arguments)
        return self._answer()

    def begin_step(self, action: Any) -> None:
        self._ask("step", action)
        self._stepping = True

    def step(self, action: Any) -> Any:
        if not self._stepping:
            self.begin_step(action)
        self._stepping = False
        return self._answer()

    def close(self) -> None:
        self._pipe.close()
        self._process.join(CLOSE_SECONDS)
        self._process.kill()

    def _ask(self, method: str, *positional: Any, **named: Any) -> None:
        with suppress(ConnectionError):  # the answer says what became of it
            self._pipe.send((method, positional, named))

    def _answer(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise RunError(f"The process of {self._id} has died.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _serve(settings: EnvSettings, pipe: Connection) -> None:
    """Ends when the other end of the pipe closes, which it also does when its owner is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with closing(make_env(settings)) as env:
            pipe.send((env.observation_space, env.action_space, env.metadata))
            while True:
                method, positional, named = pipe.recv()
                pipe.send(getattr(env, method)(*positional, **named))
    except Exception as error:
        fault = RunError(f"{settings.id} raised:\n{traceback.format_exc()}")
        with suppress(ConnectionError):
            pipe.send(error if isinstance(error, ConfigError) else fault)
