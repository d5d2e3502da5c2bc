"""A real Redis on a TCP port and a real `apex-learner`, for benchmarks that play the actors."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import psutil
from harness import HERE

from apex_mesh.cli.private_redis import find_server
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop
from apex_mesh.common.protocol.broker import Broker, Key
from apex_mesh.common.protocol.status import Status
from apex_mesh.common.runs.spec import fetch_spec

T = TypeVar("T")
UNDISTURBED = "evaluation.every=1_000_000_000", "learner.checkpoint_seconds=3600"


def wait_for(condition: Callable[[], T | None], seconds: float = 300) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)
    return result


@contextmanager
def running(*command: object) -> Iterator[psutil.Popen]:
    process = psutil.Popen(list(map(str, command)), cwd=HERE, stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()


def role(name: str, address: Address, *options: str) -> list[str]:
    return [sys.executable, "-m", f"apex_mesh.{name}", f"--redis-url={address.url}", *options]


def redis_command() -> tuple[list[object], Address]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [find_server(), "--port", port, "--bind", "127.0.0.1", "--save", ""]
    return command, Address(f"redis://127.0.0.1:{port}")


class Roles:
    """Redis, a learner and actors, as processes that may be killed and started again by name."""

    def __init__(self, stack: ExitStack, learner_options: Iterable[str], actors: list[str]) -> None:
        server, address = redis_command()
        self._stack, self.processes = stack, {}
        self._commands = {
            "Redis": server,
            "learner": role("learner", address, "--no-progress", *learner_options),
        } | dict.fromkeys(actors, role("actor", address))
        for name in self._commands:
            self.start(name)
        self.broker = Broker(address, Stop(), patient=False)

    def start(self, name: str) -> None:
        self.processes[name] = self._stack.enter_context(running(*self._commands[name]))

    def read(self, key: Key) -> bytes | None:
        assert all(process.poll() is None for process in self.processes.values()), "a role gave up"
        with suppress(RunError):
            return self.broker.get(key)
        return None

    def status(self) -> Status:
        return Status.model_validate_json(wait_for(lambda: self.read("status")))


@dataclass(frozen=True)
class LiveRun:
    address: Address
    broker: Broker
    plan: str
    server: psutil.Popen
    learner: psutil.Popen

    def status(self) -> Status:
        """The learner's next report."""
        before = self.broker.get("status")
        wait_for(lambda: self.broker.get("status") != before)
        return Status.model_validate_json(self.broker.get("status") or b"")

    def rates(self, seconds: float) -> tuple[float, float]:
        """Env steps and updates per second, over that time."""
        first = self.status()
        time.sleep(seconds)
        last = self.status()
        elapsed = last.train_seconds - first.train_seconds
        return (last.env_steps - first.env_steps) / elapsed, (
            last.updates - first.updates
        ) / elapsed


@contextmanager
def live_run(*settings: str, folder: str = "") -> Iterator[LiveRun]:
    command, address = redis_command()
    options = [f"--set={s}" for s in (*UNDISTURBED, *settings)]
    with ExitStack() as stack:
        folder = folder or stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(running(*command))
        time.sleep(0.2)  # spares a warning about waiting for it
        learner = role("learner", address, f"--run-dir={folder}", "--no-progress", *options)
        process, broker = stack.enter_context(running(*learner)), Broker(address, Stop())
        yield LiveRun(address, broker, wait_for(lambda: fetch_spec(broker)).id, server, process)
