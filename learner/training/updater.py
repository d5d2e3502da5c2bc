"""Runs the agent's updates. Their results are read late, so that the device always has work."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.rl.agent import Agent, Tensors
from apex_mesh.learner.cuda import Download, Graphed
from apex_mesh.learner.training.batches import BatchBuffer
from apex_mesh.learner.training.compiled import CompiledUpdates, is_compilable


class Outcome(NamedTuple):
    """The result of an update, on the host."""

    buffer: BatchBuffer
    """The device is done with it."""
    metrics: dict[str, float]
    priorities: Array


def choose_precision(agent: Agent[Any], to_compile: bool) -> torch.dtype:
    name, network = agent.config.learner.precision, agent.config.network
    if name == "auto":  # other networks are too small to make up for the casts
        gains = network.convolutions or (to_compile and agent.gains_from_bfloat16)
        name = "bfloat16" if gains and _has_bfloat16(agent.device) else "float32"
    precision: torch.dtype = getattr(torch, name)
    return precision


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Updater:
    """Owns the updates under way, and their faster forms. The training thread calls it."""

    def __init__(self, agent: Agent[Any], to_compile: bool = False) -> None:
        self._agent, device, precision = agent, agent.device, choose_precision(agent, to_compile)
        self._autocast: Callable[[], AbstractContextManager[Any]] = nullcontext
        if precision != torch.float32:  # a cache of cast weights would go stale in a graph
            self._autocast = partial(torch.autocast, device.type, precision, cache_enabled=False)
        self._use_graph = device.type == "cuda" and agent.config.learner.cuda_graph
        self._graphs: dict[Hashable, Graphed] = {}
        self.compiled = CompiledUpdates(agent) if is_compilable(agent) else None
        self._metric_names: dict[Hashable, list[str]] = {}
        self._running: deque[tuple[BatchBuffer, Download, list[str]]] = deque()

    def start(self, buffer: BatchBuffer, updates: int) -> None:
        self._agent.before_update(buffer.batch, updates)
        result = self._replay_graph(buffer) if self._use_graph else self._run(buffer.batch)
        names = self._metric_names[self._agent.phase]
        self._running.append((buffer, Download({"result": result}), names))

    def outcomes(self, leave: int) -> Iterator[Outcome]:
        """Wait for the updates that were started, all but the newest `leave`."""
        while len(self._running) > leave:
            buffer, download, names = self._running.popleft()
            result, count = download.arrays()["result"], len(names)
            metrics = dict(zip(names, result[:count].tolist(), strict=True))
            yield Outcome(buffer, metrics, result[count:])

    def close(self) -> None:
        if self.compiled:
            self.compiled.close()

    def learn(self, batch: Tensors) -> Tensor:
        """The metrics and the priorities as one vector, which takes one copy to fetch."""
        with self._autocast():
            metrics, priorities = self._agent.learn(batch)
        self._metric_names[self._agent.phase] = list(metrics)
        return torch.cat([torch.stack(list(metrics.values())), priorities]).float()

    def _run(self, batch: Tensors) -> Tensor:
        if not self.compiled:
            return self.learn(batch)
        if (result := self.compiled.run(batch)) is None:
            started, result = time.monotonic(), self.learn(batch)
            self.compiled.note(time.monotonic() - started, batch, self._metric_names)
        return result

    def _replay_graph(self, buffer: BatchBuffer) -> Tensor:
        if not self._graphs:
            self._graph_input = torch.empty_like(buffer.block)
            self._stream = torch.cuda.Stream(self._agent.device)
        if (phase := self._agent.phase) not in self._graphs:
            learn = partial(self.learn, buffer.views(self._graph_input))
            self._graphs[phase] = Graphed(learn, self._stream)
        self._graph_input.copy_(buffer.block)
        return self._graphs[phase]()
