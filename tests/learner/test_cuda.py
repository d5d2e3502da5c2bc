"""What is asked of CUDA, seen through stand-ins. The tests that need a GPU check the results."""

import threading
from contextlib import contextmanager
from unittest.mock import Mock

import torch

from apex_mesh.learner import cuda
from support.rig import run_with_actor


def test_the_warm_up_and_the_recording_are_on_a_side_stream_that_the_usual_one_waits_for(
    monkeypatch,
):
    events, streams = [], Mock()

    @contextmanager
    def on(*arguments, stream=None, **_):
        events.append(stream or arguments[0])
        yield
        events.append("left")

    for name, stand_in in {"stream": on, "graph": on, "CUDAGraph": Mock}.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: streams.usual)
    graphed = cuda.Graphed(lambda: events.append("work"), streams.side)
    for _ in range(6):
        graphed()
    assert events == [streams.side, "work", "left"] * 4
    waits = [(name, arguments) for name, arguments, _ in streams.mock_calls]
    assert (
        waits
        == [("side.wait_stream", (streams.usual,)), ("usual.wait_stream", (streams.side,))] * 3
    )


def test_every_thread_of_the_learner_is_bound_to_its_device(rig, monkeypatch):
    bound = []
    monkeypatch.setattr(
        cuda, "bind_thread", lambda _: bound.append(threading.current_thread().name)
    )
    run_with_actor(rig, rig.learner("learner.prefetch=2", "stop.max_updates=1", opened=False))
    assert (bound.count("BatchLoader.step"), bound.count("Learner._periodic_tasks")) == (2, 1)
