"""Turns samples into batches on the device, ahead of the updates where threads are set for it."""

import time
from collections.abc import Sequence
from queue import Empty, Queue
from typing import Any

import numpy as np
import torch

from apex_mesh.common.protocol.layout import Column, Columns
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent, Tensors
from apex_mesh.learner.cuda import Upload
from apex_mesh.learner.training.accidents import Accidents
from apex_mesh.replay.footprint import FRAME_POINTER
from apex_mesh.replay.rate_limited import RateLimitedReplay
from apex_mesh.replay.store import Sample, Store

WAIT_SECONDS = 0.01
_ALIGNMENT = 256
_FRAME_NUMBER = np.dtype("V8")
"""An int64 that no arithmetic takes, so it cannot be mistaken for an observation."""


def _unpack(pointers: Array, out: Array) -> None:
    from apex_mesh.replay.frames import unpack  # numba loads with the replay, and no sooner

    unpack(pointers, out)


def assemble(
    agent: Agent[Any],
    sample: Sample,
    reward_unit: float = 1.0,
    reward_weights: Sequence[float] = (),
    shares: Array | None = None,
) -> Arrays:
    """The agent's batch. Pointers to compressed frames stay on this side of its method.

    `shares` are each step's of the accidents.
    """
    sizes, window, weights = agent.reward_sizes, agent.window, {"weights": sample.weights}
    rows = sizes.for_learning(sample.rows, reward_unit, reward_weights)
    if shares is not None:
        rows["reward"][:, window.lead + 1] += shares * (*reward_weights, 1)[0] / reward_unit
    if sizes.narrowing.one_step and window.steps == 1 < window.lookahead:  # as at a time limit
        rows["last"] = rows["last"] | (np.arange(window.length) == window.lead + 1)
    if "obs" not in rows or (pointers := rows["obs"]).dtype != FRAME_POINTER:
        return agent.assemble(rows, sample.windows) | weights
    if agent.picks_frames:
        obs = np.arange(pointers.size).view(_FRAME_NUMBER).reshape(pointers.shape)
    else:
        _unpack(pointers, obs := agent.task.observation.zeros(*pointers.shape))
    return weights | {
        name: pointers.take(array.view(np.int64)) if array.dtype == _FRAME_NUMBER else array
        for name, array in agent.assemble(rows | {"obs": obs}, sample.windows).items()
    }


class BatchBuffer:
    """Memory for one batch, used again and again. It is one block, so one copy moves it."""

    def __init__(self, columns: Columns, device: torch.device) -> None:
        self._columns = columns
        self._starts = np.cumsum(
            [0] + [c.nbytes + -c.nbytes % _ALIGNMENT for c in columns.values()]
        )
        self._upload = Upload(int(self._starts[-1]), device)
        self._arrays = {name: view.numpy() for name, view in self.views(self._upload.host).items()}
        self.block = self._upload.there
        self.batch = self.views(self.block)
        self.keys: Array = np.empty(0)
        self.priorities: Array | None = None
        """What the update made of them, until the replay has been told."""

    def views(self, block: torch.Tensor) -> Tensors:
        return {
            name: block[start:].view(getattr(torch, c.dtype))[: c.size].view(c.shape)
            for start, (name, c) in zip(self._starts.tolist(), self._columns.items(), strict=False)
        }

    def fill(self, keys: Array, arrays: Arrays) -> None:
        self.keys = keys
        for name, out in self._arrays.items():
            if arrays[name].dtype == FRAME_POINTER:
                _unpack(arrays[name], out)
            else:
                out[...] = arrays[name]
        self._upload.send()


def batch_columns(arrays: Arrays, image: Column) -> Columns:
    """The shapes and types that `arrays` have once their images are unpacked."""
    return {
        name: Column(dtype=image.dtype, shape=array.shape + image.shape)
        if array.dtype == FRAME_POINTER
        else Column(dtype=array.dtype.name, shape=array.shape)
        for name, array in arrays.items()
    }


class BatchLoader:
    """Owns the batch buffers. Prefetch threads repeat `step`, and the training thread calls `take`
    and `give_back`.
    """

    def __init__(
        self, agent: Agent[Any], replay: Store, counters: Counters, threads: int, held: int
    ) -> None:
        """`threads` repeat `step`; with none, `take` calls it. Updates keep `held` buffers busy."""
        self._agent, self._replay, self._counters = agent, replay, counters
        self._threads, self._accidents = threads, Accidents(agent)
        # Not SimpleQueue: with several readers, its `get` can overrun a timeout for ever.
        self._ready: Queue[BatchBuffer] = Queue()
        self._free: Queue[BatchBuffer | None] = Queue()
        for _ in range(2 * threads + held):
            self._free.put(None)  # a buffer is made when the first batch shows its shapes
        self.waited = 0.0
        """The seconds spent in `take`."""
        self.starved = 0.0
        """Those of them in which the limiter had no batch to give."""

    def step(self) -> None:
        try:
            buffer = self._free.get(timeout=WAIT_SECONDS)
        except Empty:
            return
        if buffer and buffer.priorities is not None:
            self._replay.update_priorities(buffer.keys, buffer.priorities)
            buffer.priorities = None
        if (sample := self._replay.sample(self._counters.updates, WAIT_SECONDS)) is None:
            self._free.put(buffer)
            return
        agent, counters, accidents = self._agent, self._counters, self._accidents
        if isinstance(self._replay, RateLimitedReplay):
            accidents.follow(counters.env_steps, self._replay.latest_rows)
        shares = accidents.shares(sample.rows)
        arrays = assemble(agent, sample, counters.reward_unit, counters.reward_weights, shares)
        buffer = buffer or BatchBuffer(batch_columns(arrays, agent.task.observation), agent.device)
        buffer.fill(sample.keys, arrays)
        self._ready.put(buffer)

    def take(self) -> BatchBuffer | None:
        """The next batch, unless that would be a long wait. Give it back when it is used."""
        started = time.monotonic()
        starving = self._ready.empty() and not self._replay.can_sample()
        if not self._threads:
            self.step()
        try:
            return self._ready.get(block=self._threads > 0, timeout=WAIT_SECONDS)
        except Empty:
            return None
        finally:
            seconds = time.monotonic() - started
            self.waited += seconds
            self.starved += seconds * starving

    def give_back(self, buffer: BatchBuffer, priorities: Array) -> None:
        """`step` passes the priorities on, so the updates' thread never waits for the replay."""
        buffer.priorities = priorities
        self._free.put(buffer)
