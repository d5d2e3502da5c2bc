"""From samples to results. What needs no GPU also runs on the CPU."""

import numpy as np
import pytest
import torch

from apex_mesh.learner.training.updater import Updater
from support.parts import DEVICES, filled_replay, in_buffer, make_agent, needs_gpu

PIXELS = "network.convolutions=[[8, 6, 6]]", "network.frames=2", "agent.gamma=0"
TINY = "network.hidden=[16]", "replay.batch_size=32", "agent.target_every=10"


def run_updates(env, device, updates, *settings):
    agent = make_agent(env, *TINY, *settings)
    replay = filled_replay(agent, 8)
    agent.to(device).start_learning()
    updater = Updater(agent)
    for number in range(updates):
        updater.start(in_buffer(agent, replay.sample(0)), number)
    return agent, list(updater.outcomes(leave=0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_it_learns_from_pixels_at_every_precision(device, precision):
    settings = *PIXELS, f"learner.precision={precision}", "optimizer.learning_rate=0.003"
    agent, outcomes = run_updates("Picture", device, 150, *settings)
    assert outcomes[-1].metrics["loss"] < 0.01 < outcomes[0].metrics["loss"]
    assert {tensor.dtype for tensor in agent.state_dict().values()} == {torch.float32}


@pytest.mark.parametrize("device", DEVICES)
def test_hidden_layers_are_in_half_precision_and_values_are_not(device):
    agent = make_agent("Picture", *TINY, *PIXELS, "learner.precision=bfloat16")
    sample, seen = filled_replay(agent, 1).sample(0), {}
    agent.to(device).start_learning()
    for name, part in ("torso", agent.policy.torso.front), ("q", agent.policy):
        part.register_forward_hook(lambda _, x, y, name=name: seen.update({name: y.dtype}))
    Updater(agent).start(in_buffer(agent, sample), 0)
    assert seen == {"torso": torch.bfloat16, "q": torch.float32}


@needs_gpu
@pytest.mark.parametrize("optimizer", ["adam", "adamw", "rmsprop", "sgd"])
def test_graphed_eager_and_cpu_updates_agree_across_target_copies_and_rate_changes(optimizer):
    settings = f"optimizer.name={optimizer}", "optimizer.milestones=[7, 15]", "optimizer.eps=1e-3"
    (cpu, expected), *others = (
        run_updates("Masked", device, 25, *settings, f"learner.cuda_graph={graph}")
        for device, graph in [("cpu", False), ("cuda", False), ("cuda", True)]
    )
    assert expected[-1].metrics["learning_rate"] == pytest.approx(0.00025)
    for agent, outcomes in others:
        torch.testing.assert_close(agent.cpu().state_dict(), cpu.state_dict(), atol=1e-4, rtol=1e-3)
        for ours, theirs in zip(outcomes, expected, strict=True):
            assert ours.metrics == pytest.approx(theirs.metrics, abs=1e-4, rel=1e-3)
            np.testing.assert_allclose(ours.priorities, theirs.priorities, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize("graph", [True, False])
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_an_update_does_not_wait_for_the_gpu(graph, precision):
    settings = f"learner.cuda_graph={graph}", f"learner.precision={precision}"
    agent = make_agent("Scripted", *TINY, *settings, "optimizer.milestones=[7]")
    sample = filled_replay(agent, 1).sample(0)
    agent.to("cuda").start_learning()
    updater, buffer = Updater(agent), in_buffer(agent, sample)
    try:
        for number in range(25):
            torch.cuda.set_sync_debug_mode("error" if number >= 5 else "default")
            updater.start(buffer, number)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(list(updater.outcomes(leave=0))) == 25
