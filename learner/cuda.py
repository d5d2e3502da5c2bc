"""All that is particular to a GPU. On the CPU the same calls just copy, or do nothing."""

import gc
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from apex_mesh.common.protocol.wire import Arrays
from apex_mesh.common.rl.agent import Tensors


def set_up(device: torch.device) -> None:
    if device.type == "cuda":
        bind_thread(device)
        torch.backends.cudnn.benchmark = True  # every batch has the same shape


def bind_thread(device: torch.device) -> None:
    """Each thread starts on GPU 0, and would make a context there by pinning memory."""
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)


def generator(device: torch.device) -> torch.Generator:
    """Where random tensors on `device` come from."""
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index or 0]
    return torch.default_generator


def _mark(stream: torch.cuda.Stream) -> torch.cuda.Event:
    """An event after the stream's work so far. A thread that waits for it leaves its core free."""
    event = torch.cuda.Event(blocking=True)
    event.record(stream)
    return event


class Upload:
    """Bytes on the host, and the place on the device that they are sent to."""

    def __init__(self, size: int, device: torch.device) -> None:
        # torch deals out 32 streams in turn, and a graph needs its own: hence the cap on prefetch.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        if self._stream is None:
            # NumPy asks for huge pages, which a batch of images fills much faster.
            self.host = self.there = torch.from_numpy(np.empty(size, np.uint8))
            return
        with torch.cuda.stream(self._stream):
            self.host = torch.empty(size, dtype=torch.uint8, pin_memory=True)
            self.there = torch.empty_like(self.host, device=device)

    def send(self) -> None:
        """Copy on a stream of its own, beside the updates. Only the calling thread waits."""
        if self._stream is not None:
            with torch.cuda.stream(self._stream):
                self.there.copy_(self.host, non_blocking=True)
            _mark(self._stream).synchronize()


class Download:
    """Copies tensors to the host as the work queued so far leaves them, without waiting for it."""

    def __init__(self, tensors: Tensors) -> None:
        device = next(iter(tensors.values())).device
        self._copies = {
            name: tensor.to("cpu", non_blocking=True, copy=True) for name, tensor in tensors.items()
        }
        self._done = _mark(torch.cuda.current_stream(device)) if device.type == "cuda" else None

    def arrays(self) -> Arrays:
        if self._done is not None:
            self._done.synchronize()
        return {name: tensor.numpy() for name, tensor in self._copies.items()}


class Graphed:
    """Calls `work` a few times, then records its kernels and from there on replays them.

    That spares Python's cost for each kernel, which for most networks is more than the kernel's
    own. `work` must find its inputs at the same addresses each time.
    """

    PLAIN_CALLS = 3

    def __init__(self, work: Callable[[], Tensor], stream: torch.cuda.Stream) -> None:
        """The plain calls and the recording take place on `stream`, as torch asks."""
        self._work, self._stream, self._calls = work, stream, 0
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self) -> Tensor:
        self._calls += 1
        if self._calls <= self.PLAIN_CALLS:  # cuDNN tries out its algorithms in these
            return self._warm_up()
        if self._calls == self.PLAIN_CALLS + 1:
            gc.collect()  # freeing an earlier graph in the middle would spoil this one
            # thread_local: other threads go on uploading meanwhile.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._result = self._work()
        self._graph.replay()
        return self._result

    def _warm_up(self) -> Tensor:
        self._stream.wait_stream(usual := torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._work()
        usual.wait_stream(self._stream)
        return result
