"""Whole runs that start from a controller or a constant, and what they hand over."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

from apex_mesh import evaluate, load_policy
from apex_mesh.cli.export.command import export_policy
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.controller import UsersController
from apex_mesh.common.policy import Policy
from apex_mesh.common.spaces.baseline import Baseline
from apex_mesh.learner.reporting.announcements import describe_scores
from support.commands import read_summary
from support.exports import checked_export
from support.oracles import plain_returns
from support.parts import collect, make_agent, play, train
from support.plants import Tank
from support.rig import run_with_actor

TANK, RULES = "support.plants:Tank", "run.controller=support.plants:"


def with_baseline(agent, baseline, **changes):
    return type(agent)(agent.config, replace(agent.task, baseline=baseline, **changes))


def rules_returns(name, seeds):
    env = Tank()
    return plain_returns(
        UsersController(f"support.plants:{name}", env.action_space, env), seeds, env
    )


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_the_first_policy_is_the_baseline_and_explores_near_it(name):
    plain = make_agent(TANK, f"agent.name={name}", "actor.segment=40")
    agent = with_baseline(plain, Baseline("support.plants:Schedule", spans=[0.1]))
    assert play(agent, 3).returns == pytest.approx(rules_returns("Schedule", range(3)), rel=0.1)
    rows = collect(agent, 1)[0].rows
    assert (rows["obs"][~rows["last"]][:, 1] == 2).all()
    offsets = 0.1 * np.sinh(rows["action"] * agent.task.correction.reach)
    assert 0.02 < offsets.std() < 0.2


@pytest.mark.parametrize("name", ["apex", "sac", "ppo"])
def test_with_discrete_actions_the_first_policy_follows(name):
    plain = make_agent("support.misleading:Coins", f"agent.name={name}", "network.hidden=[8]")
    agent = with_baseline(plain, Baseline("support.misleading:calls_it", spans=[]))
    assert play(agent, 3).returns == [20] * 3


def test_sac_widens_a_correction_where_it_leans_on_it_and_narrows_it_elsewhere(monkeypatch):
    monkeypatch.setattr("apex_mesh.common.agents.sac.FIRST_TEMPERATURE", 0.01)
    small = "network.hidden=[16]", "agent.critic_hidden=[16]", "replay.batch_size=32"
    plain = make_agent(
        TANK, "agent.name=sac", "env.kwargs.length=1", "optimizer.learning_rate=0.01", *small
    )
    agent = with_baseline(plain, Baseline(constant=[20.0], spans=[1.0]))
    train(agent, 400)
    down, up = agent.policy.widths_used.ravel()
    assert (down > 1.5, up < 1) == (True, True)


def test_a_policy_that_sees_its_own_actions_and_a_clock_plays_as_in_a_plain_loop():
    plain = make_agent(TANK, "agent.name=sac", "network.frames=3")
    rule = Baseline("support.plants:ask_the_tank", spans=[30.0])
    agent = with_baseline(plain, rule, shows_action=True, clock=7)
    assert play(agent, 4).returns == pytest.approx(plain_returns(Policy(agent), range(4)), rel=1e-4)


@pytest.mark.parametrize(
    ("env", "settings", "baseline", "output"),
    [
        (TANK, ["agent.name=sac", "network.frames=3"], {"spans": [0.5]}, "policy.onnx"),
        (TANK, ["agent.name=ppo"], {"spans": [0.5], "constant": [2.0]}, "policy.pt2"),
        ("support.misleading:Coins", ["network.frames=2"], {"spans": []}, "policy.pt2"),
        ("support.misleading:Coins", [], {"alone": True}, "policy.onnx"),
        (
            "support.controls:Plant",
            ["agent.name=sac", "env.kwargs.masked=true"],
            {"spans": [1.0] * 3},
            "policy.onnx",
        ),
    ],
)
def test_an_export_takes_the_controllers_action(env, settings, baseline, output, tmp_path):
    name = None if "constant" in baseline else "support.plants:first_legal"
    plain = make_agent(env, *settings)
    agent = with_baseline(plain, Baseline(name, **baseline), shows_action=plain.window.history > 0)
    with torch.no_grad():
        for parameter in agent.policy.parameters():
            parameter.normal_(0, 0.1)
    program, _ = checked_export(agent, tmp_path / output)
    assert ("controller_action" in program.columns) == bool(name)


def test_an_export_keeps_the_policys_clock(tmp_path):
    agent = with_baseline(make_agent(TANK, "agent.name=sac"), None, clock=7)
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in agent.policy.parameters():
            parameter.normal_(0, 0.3)
    checked_export(agent, tmp_path / "policy.pt2")
    policy = Policy(agent)
    actions = [policy.act(np.zeros(1)).item() for _ in range(14)]
    assert (len(set(actions[:7])), actions[7:]) == (7, pytest.approx(actions[:7]))


@pytest.mark.parametrize("agent", ["sac", "dpg"])
def test_until_it_is_beaten_the_controller_is_what_a_run_hands_over(rig, agent):
    settings = f"agent.name={agent}", f"{RULES}ask_the_tank", "stop.max_updates=5"
    settings += "env.isolate=false", "optimizer.learning_rate=1e-6", "evaluation.episodes=10"
    learner = rig.learner(*settings, env=TANK, opened=False, examined=agent == "sac")
    with torch.no_grad():
        list(learner.agent.policy.parameters())[-1].fill_(1)
    learner.evaluator.average.weights = learner.publisher.current()
    status, folder = run_with_actor(rig, learner), rig.folder / "run"
    assert (status.baseline, status.difference, "(baseline)" in status.score()) == (True, 0, True)
    assert status.final_return < status.best_return == status.controller_return
    assert "No policy has beaten the baseline" in next(describe_scores(status))
    own = rules_returns("ask_the_tank", range(3))
    assert plain_returns(load_policy(folder), range(3)) == own
    assert evaluate(folder, 3)["returns"] == pytest.approx(own, rel=1e-5)
    for policy in [load_policy(folder)] * 2:
        with pytest.raises(ConfigError, match="asks for its env"):
            policy.act(np.zeros(1))
    assert "Its action is the baseline's" in export_policy(folder, rig.folder / "policy.onnx", {})
    given = {"observation": np.float32([0.5]), "controller_action": np.float32([1.25])}
    assert onnxruntime.InferenceSession(rig.folder / "policy.onnx").run(None, given) == [[1.25]]


def test_a_resumed_or_a_new_run_keeps_the_baseline_that_its_weights_correct(rig):
    options = {"env": TANK, "examined": True}
    first = rig.learner(f"{RULES}match_outflow", "stop.max_updates=5", opened=False, **options)
    steps = run_with_actor(rig, first).env_steps
    second = rig.learner(opened=False, **options)
    assert (second.agent.task.baseline, second.counters.env_steps) == (
        first.agent.task.baseline,
        steps,
    )
    assert second.agent.settings.gamma == 0.95
    with pytest.raises(ConfigError, match=r"corrects support.plants:match_outflow"):
        rig.learner(f"{RULES}Schedule", **options)
    new = rig.learner(f"run.init_from={rig.folder / 'run'}", folder="new", opened=False, **options)
    assert new.agent.task.baseline == first.agent.task.baseline


def test_a_controller_for_the_bare_env_is_scored_under_the_wrappers_time_limit(rig):
    settings = 'env.wrappers=["support.plants:three_valves"]', f"{RULES}BareRule"
    (learner := rig.learner(*settings, env=TANK)).counters.env_steps = 1
    learner.save()
    score, env = evaluate(rig.folder / "run", 3), Tank(length=7)
    rule = UsersController("support.plants:ask_the_tank", env.action_space, env)
    assert score["controller_returns"] == pytest.approx(
        plain_returns(rule, range(3), env), rel=1e-5
    )
    assert (learner.agent.task.baseline, score["baseline"]) == (None, False)


def test_one_command_beats_a_constant_that_it_found_and_keeps_the_envs_printing_apart(commands):
    options = f"--env={TANK}", "--set=env.kwargs.chatty=true", "--run-dir=run"
    output = commands.run("apex", "train", *options, "--max-steps=3000")
    summary = read_summary(folder := commands.folder / "run")
    assert "The baseline is the constant action" in output
    assert (summary["env_steps"], summary["baseline"], summary["best_return"] > -4) == (
        3000,
        False,
        True,
    )
    assert "converged" not in output
    assert (folder / "env.log").read_text().count("converged") > 3000


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "options", "least"),
    [
        (TANK, ["--controller=support.plants:match_outflow", "--set=env.kwargs.delay=4"], -5),
        (
            TANK,
            ["--controller=support.plants:match_outflow", "--agent=ppo", "--max-steps=60000"],
            -3,
        ),
        ("support.misleading:Coins", ["--controller=support.plants:half_right"], 19),
        ("support.plants:Timetable", [], 18.5),
        ("support.plants:Echo", ["--set=env.kwargs.lag=5"], 45),
    ],
)
def test_with_no_settings_it_improves_on_its_baseline(commands, env, options, least):
    commands.run("apex", "train", f"--env={env}", "--run-dir=run", "--max-steps=8000", *options)
    score = evaluate(commands.folder / "run", 50)
    assert (score["baseline"], score["mean_return"] > least) == (False, True), score["mean_return"]
