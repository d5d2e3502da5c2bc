"""Replaces a CPU's updates by machine code, once a process in the background has compiled them.

Small networks spend most of an update outside their matrix products, in Python and in passes over
memory. The compiled form has neither, and works on the agent's own tensors.
"""

import logging
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any

import psutil
import torch
from torch import Tensor

from apex_mesh.common.agents import AGENTS
from apex_mesh.common.base.machine import idle_cores
from apex_mesh.common.base.process import Timer
from apex_mesh.common.protocol.layout import Column, Columns
from apex_mesh.common.protocol.wire import Message
from apex_mesh.common.rl.agent import Agent, Tensors
from apex_mesh.learner.training.tracing import memory_of

log = logging.getLogger(__name__)
SOON, LATE = 0.5, 5.0
"""The seconds that updates must have taken before compiling is worth its own. A cheap env may be
learned before the second, so it waits for that unless a core is idle."""


class Order(Message):
    """What the compiler is to work on."""

    config: dict[str, Any]
    task: dict[str, Any]
    batch: Columns
    phases: list[str | None]
    threads: int


def is_compilable(agent: Agent[Any]) -> bool:
    """Convolutions gain nothing, and a user's code may do what a trace would miss."""
    config, network = agent.config, agent.config.network
    is_ours = config.agent.name in AGENTS and agent.compiles and not network.custom
    suits = (
        agent.device.type == "cpu" and config.optimizer.name != "sgd" and not network.convolutions
    )
    return config.learner.compile and is_ours and suits and shutil.which("g++") is not None


class CompiledUpdates:
    """Owns the compiler's process and its libraries. The training thread calls it."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent, self._memory = agent, memory_of(agent)
        self._runners: dict[Hashable, Any] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._phases: list[Any] = []
        self._looks, self._spent = Timer(0.25), 0.0
        self._began = 0.0

    def run(self, batch: Tensors) -> Tensor | None:
        """Makes the update, unless there is no code for it yet."""
        if runner := self._runners.get(self._agent.phase):
            result: Tensor = runner.run([*batch.values(), *self._memory])[0]
            return result
        return None

    def note(self, seconds: float, batch: Tensors, phases: Iterable[Hashable]) -> None:
        """After each update that was made without."""
        self._spent, self._began = self._spent + seconds, self._began or time.monotonic()
        if not self._looks.due():
            return
        if self._process and self._process.poll() is not None:
            self.load()
        elif not self._phases:
            is_slow = self._agent.config.env.isolate
            is_busy = self._spent > (time.monotonic() - self._began) / 2
            if self._spent > (SOON if idle_cores() > 0.5 or (is_slow and is_busy) else LATE):
                self.order(batch, phases, steps_go_first=bool(is_slow and not is_busy))

    def order(
        self, batch: Tensors, phases: Iterable[Hashable], steps_go_first: bool = False
    ) -> None:
        self._phases, agent = list(phases), self._agent
        order = Order(
            config=agent.config.to_tables(),
            task=agent.task.to_data(),
            batch={n: Column(dtype=t.numpy().dtype.name, shape=t.shape) for n, t in batch.items()},
            phases=self._phases,
            threads=torch.get_num_threads(),
        )
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as given:
            given.write(order.encode())
            given.seek(0)
            command = [sys.executable, "-P", "-m", "apex_mesh.learner.training.compiler"]
            self._process = subprocess.Popen(
                command, stdin=given, stdout=subprocess.PIPE, stderr=self._errors
            )
        if steps_go_first:
            psutil.Process(self._process.pid).nice(19)

    def load(self) -> None:
        """Waits for the compiler."""
        assert self._process
        process, self._process = self._process, None
        printed = process.communicate()[0].decode(errors="replace").splitlines()
        paths = printed[-len(self._phases) :]  # a package may have printed as Python started
        with self._errors:
            self._errors.seek(0)
            errors = self._errors.read().decode(errors="replace").splitlines()
        try:
            if process.returncode:
                raise RuntimeError(next((e for e in errors[::-1] if "rror" in e), "it was stopped"))
            runner = torch._C._aoti.AOTIModelContainerRunnerCpu
            self._runners = {
                p: runner(path, 1) for p, path in zip(self._phases, paths, strict=True)
            }
            log.info("The updates are compiled from here on.")
        except RuntimeError as error:
            log.info("The updates stay uncompiled: %.200s", error)

    def close(self) -> None:
        if process := self._process:
            with suppress(psutil.Error):
                for member in [own := psutil.Process(process.pid), *own.children(recursive=True)]:
                    member.kill()
            process.communicate()
            self._errors.close()
            self._process = None
