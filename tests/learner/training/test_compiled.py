"""A traced or compiled update does to an agent what the plain one does."""

import copy
import time
from dataclasses import replace

import pytest
import torch

from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.nn.ensemble import StackedLayers
from apex_mesh.common.spaces.baseline import Baseline
from apex_mesh.learner.training import compiled
from apex_mesh.learner.training.tracing import memory_of, trace
from apex_mesh.learner.training.updater import Updater, choose_precision
from support.agents import PIXELS, small
from support.parts import filled_replay, in_buffer, make_agent

STEADY = "optimizer.eps=1e-3", "optimizer.milestones=[3]", "optimizer.weight_decay=0.1"
CASES = {
    "apex": (*small("apex", "Masked"), "agent.action_gap=0.5", "optimizer.name=adamw"),
    "offpolicy-ac": (*small("offpolicy-ac", "Masked"), "agent.n_value=1", "agent.n_policy=1"),
    "ppo": (*small("ppo", "Masked"), "agent.target_kl=0.01", "agent.memory=4", "agent.sequence=2"),
    "sac": (
        *small("sac", "support.controls:Plant"),
        "env.kwargs.masked=true",
        "optimizer.name=adamw",
    ),
}
PHASES = {"offpolicy-ac": ["critic", "policy"], "sac": ["critics and policy", "critics"]}


def learners(case):
    """Two equal agents, and a batch. For sac they learn a correction."""
    agents = [make_agent(*CASES[case], *STEADY) for _ in range(2)]
    if case == "sac":
        task = replace(
            agents[0].task,
            baseline=Baseline(constant=agents[0].task.values.low.tolist(), spans=[1.0] * 3),
        )
        agents = [type(own)(own.config, task) for own in agents]
    sample = filled_replay(agents[0], 2).sample(0)
    for agent in agents:
        agent.start_learning()
    agents[1].load_state_dict(copy.deepcopy(agents[0].state_dict()))
    return *agents, in_buffer(agents[0], sample)


@pytest.mark.parametrize("case", CASES)
def test_the_graph_equals_the_plain_update_and_skips_what_is_not_finite(case):
    plain, traced, buffer = learners(case)
    spare, batch, graphs = learners(case)[0], buffer.batch, {}
    for number in range(6):
        if number == 4:
            batch["weights" if case != "ppo" else "advantage"].fill_(torch.nan)
        for agent in plain, traced, spare:
            agent.before_update(batch, number)
        if spare.phase not in graphs:
            graphs[spare.phase] = trace(Updater(spare).learn, batch, spare)
        torch.manual_seed(number)
        expected = Updater(plain).learn(batch)
        torch.manual_seed(number)
        (result,) = graphs[spare.phase](*batch.values(), *memory_of(traced))
        torch.testing.assert_close(result, expected, equal_nan=True, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(traced.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_the_machine_code_does_too_and_is_found_again(case, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    plain, fast, buffer = learners(case)
    for agent in plain, fast:
        if case == "sac":  # the two draw other noise, so there is to be next to none
            agent.policy.head.biases[-1].data[..., 3:6] = -9
    updaters, phases = [Updater(agent) for agent in (plain, fast)], PHASES.get(case, [None])
    for number in range(2):  # as in a run, plain updates come first
        for updater in updaters:
            updater.start(buffer, number)
    for _ in range(2):
        updaters[1].compiled.order(buffer.batch, phases)
        updaters[1].compiled.load()
    assert len(list(tmp_path.rglob("*.so"))) == len(phases)
    monkeypatch.setattr(fast, "learn", None)
    for number in range(2, 6):
        for updater in updaters:
            updater.start(buffer, number)
    tolerance = 2e-3 if case == "sac" else 1e-5
    torch.testing.assert_close(
        *(dict(own.named_parameters()) for own in (fast, plain)), atol=tolerance, rtol=0
    )


def test_of_dense_networks_only_a_compiled_sac_that_corrects_nothing_gets_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    free, correcting, other = make_agent(*CASES["sac"]), learners("sac")[0], learners("apex")[0]
    cases = (free, True), (free, False), (correcting, True), (other, True)
    assert [choose_precision(*case) for case in cases] == [torch.bfloat16, *[torch.float32] * 3]


@pytest.mark.parametrize(("has_it", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_convolutions_get_bfloat16_on_a_processor_that_has_it(monkeypatch, has_it, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_it)
    assert choose_precision(make_agent(*small("apex", "Picture"), *PIXELS), False) == expected


def test_half_precision_keeps_a_small_difference_between_large_readings():
    layers = StackedLayers(2, NetworkSettings(hidden=(1, 1), layer_norm=False), 1, members=1)
    for weight, values in zip(layers.weights, ([[1], [-1]], [[1]], [[1]]), strict=True):
        weight.data = torch.tensor([values]).float()
    with torch.autocast("cpu", torch.bfloat16):
        difference = layers(torch.tensor([[[3.001, 3]]]))
    assert difference.item() == pytest.approx(0.001, rel=0.01)


@pytest.mark.parametrize(
    ("isolate", "idle_seconds", "ordered"),
    [(True, 0, [False]), (True, 60, [True]), (False, 0, [False])],
    ids=["busy", "waits for steps", "cheap env"],
)
def test_the_compiler_gives_way_only_to_steps_that_the_learner_waits_for(
    monkeypatch, isolate, idle_seconds, ordered
):
    own = compiled.CompiledUpdates(make_agent("Constant", f"env.isolate={str(isolate).lower()}"))
    own._looks, orders = Timer(0), []
    own._began = time.monotonic() - idle_seconds
    monkeypatch.setattr(own, "order", lambda *_, steps_go_first: orders.append(steps_go_first))
    own.note(compiled.LATE + 1, {}, [None])
    assert orders == ordered


def test_a_compiler_that_fails_leaves_the_plain_update(monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr("sys.executable", "/bin/false")
    agent, _, buffer = learners("apex")
    (updater := Updater(agent)).compiled.order(buffer.batch, [None])
    updater.compiled.load()
    updater.start(buffer, 0)
    assert (agent.optimizer.steps, "stay uncompiled" in caplog.text) == (1, True)


@pytest.mark.parametrize(
    "settings",
    [
        ("Picture", *PIXELS),
        ("Constant", "network.custom=support.networks:Branching"),
        ("Constant", "learner.compile=false"),
    ],
)
def test_only_our_own_dense_networks_are_compiled(settings):
    assert not compiled.is_compilable(make_agent(*settings))
