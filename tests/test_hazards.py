"""Whole runs on envs whose outliers, wrappers or secrets could spoil them silently."""

import stat
from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from apex_mesh import evaluate, load_policy
from apex_mesh.cli.check.command import check_env
from apex_mesh.cli.compare.groups import group_runs
from apex_mesh.cli.export.command import export_policy
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.declared import task_of
from apex_mesh.common.envs.normalizers import has_normalizers_off, switch_off_normalizers
from apex_mesh.common.runs.folder import RunFolder, SavedPolicy, read_file
from apex_mesh.learner.options import Request
from support import hazards
from support.commands import read_summary
from support.misleading import Coins
from support.oracles import plain_returns
from support.rig import run_with_actor, scores

SHORT = "stop.max_updates=20", "evaluation.every=10"
CLIENT, URL = "support.hazards:Client", "env.kwargs.url=db://me:hunter22@plant/x"


def run(rig, *settings, **options):
    return run_with_actor(rig, rig.learner(*SHORT, *settings, opened=False, **options))


def test_running_statistics_are_off_in_every_use_of_a_policy(rig):
    status, folder = run(rig, env="support.hazards:normalised"), rig.folder / "run"
    policy, best = load_policy(folder), status.scores["best"]
    seeds = range(best.seed, best.seed + best.episodes)
    assert policy.make_env().reset(seed=0)[0].min() >= 90
    returns = plain_returns(policy, seeds)
    assert (status.best_return, np.round(returns).tolist()) == (np.mean(returns), returns)
    assert evaluate(folder, len(seeds), best.seed)["returns"] == returns
    own = hazards.normalised()
    assert plain_returns(load_policy(folder, env=own), seeds, own) == returns
    with pytest.warns(match="NormalizeObservation"):
        load_policy(folder).act(np.zeros(2))


def test_they_are_off_inside_a_vector_env_too_and_refused_in_other_processes():
    switch_off_normalizers(envs := SyncVectorEnv([hazards.normalised] * 2))
    assert (envs.reset(seed=0)[0].min() >= 90, has_normalizers_off(envs)) == (True, True)
    with closing(AsyncVectorEnv([hazards.normalised])) as envs, pytest.raises(ConfigError):
        switch_off_normalizers(envs)


def test_an_env_that_repeats_one_episode_is_made_anew_with_its_controller(commands):
    options = "--env=support.plants:OneDay", "--controller=support.plants:Meter"
    commands.run("apex", "train", *options, "--max-steps=400", "--run-dir=run")
    returns = evaluate(commands.folder / "run", 30)["returns"]
    assert len(set(returns)) == 30
    assert min(returns) > -10


def test_attributes_and_names_that_are_the_envs_own_business_stop_nothing():
    env = Coins()
    env.env, env.metadata = np.zeros((2, 2)), {"action_names": ["heads", "tails", "pass"]}
    switch_off_normalizers(env)
    assert task_of(env).names("action") == ["action"]


def test_an_export_says_which_wrappers_it_presumes(rig):
    wrappers = "env.wrappers=['gymnasium.wrappers:NormalizeObservation']"
    rig.learner(wrappers, env="support.misleading:Coins").save()
    said = export_policy(rig.folder / "run", rig.folder / "policy.pt2", {})
    assert "innermost first: gymnasium.wrappers:NormalizeObservation" in said
    assert "is switched off" in said


@pytest.mark.parametrize("env", ["support.misleading:Coins", "support.plants:Tank"])
def test_a_policy_refuses_nan_and_takes_a_reward_in_an_array(rig, env):
    rig.learner(env=env).save()
    policy = load_policy(rig.folder / "run")
    seen, _ = (made := policy.make_env()).reset(seed=0)
    assert policy.act(seen, {}, np.ones((1, 1))) in made.action_space
    with pytest.raises(ValueError, match="observation holds NaN"):
        policy.act(seen * np.nan)


@pytest.mark.parametrize("name", ["config.toml", "summary.json", "metrics.jsonl"])
def test_a_file_that_no_run_wrote_is_never_replaced(rig, name):
    (own := rig.folder / "run" / name).parent.mkdir()
    own.write_text("# mine")
    with pytest.raises(ConfigError, match=f"would replace .*{name}"):
        rig.learner()
    assert (own.read_text(), [*own.parent.iterdir()]) == ("# mine", [own])


def files_with(folder, *secrets):
    def holds(path):
        is_policy = path.suffix == ".policy"
        text = str(read_file(SavedPolicy, path).config).encode() if is_policy else path.read_bytes()
        return any(secret.encode() in text for secret in secrets)

    return [path for path in folder.rglob("*") if path.is_file() and holds(path)]


def test_a_secret_is_in_one_private_file_and_may_be_rotated(rig, monkeypatch):
    run(rig, "env.kwargs.token=valid-one", URL, env=CLIENT)
    folder = RunFolder(rig.folder / "run")
    assert files_with(folder.path, "valid-one", "hunter22") == [folder.secrets]
    assert stat.S_IMODE(folder.secrets.stat().st_mode) == 0o600
    assert run(rig, "env.kwargs.token=valid-two", "stop.max_updates=30", env=CLIENT).updates == 30
    assert folder.settings()["env"]["kwargs"] == {
        "token": "valid-two",
        "url": URL.partition("=")[2],
    }
    run(rig, "env.kwargs.token=valid-six", URL, env=CLIENT, folder="other")
    groups = group_runs([folder, RunFolder(rig.folder / "other")])
    assert {name for group in groups for name in group.settings} == {"stop.max_updates"}
    monkeypatch.setenv("KEY", "valid-ten")
    assert rig.learner(
        "env.kwargs.token={from_env='KEY'}", env=CLIENT, opened=False
    ).counters.updates
    load_policy(folder.path).make_env()
    folder.secrets.unlink()
    with pytest.raises(ConfigError, match=r"env.kwargs.token is a secret"):
        load_policy(folder.path).make_env()


def test_a_value_from_the_environment_is_stored_nowhere(commands):
    options = f"--env={CLIENT}", "--set=env.kwargs.token={from_env='KEY'}", "--run-dir=run"
    commands.run("apex", "train", *options, "--max-steps=200", KEY="valid-one")
    assert not files_with(commands.folder, "valid-one")
    with pytest.raises(ConfigError, match="needs the environment variable KEY"):
        load_policy(commands.folder / "run").make_env()


@pytest.mark.parametrize("token", ["valid-one", "wrong-one"])
def test_a_check_prints_no_secret(token):
    request = Request(None, None, (f"env.kwargs.token={token}", URL), {"env.id": CLIENT})
    report = check_env(request, 10)
    assert bool(report.faults) == (token == "wrong-one")
    assert not [s for s in (token, "hunter22") if s in report.model_dump_json()]


def test_a_run_that_was_resumed_with_another_setting_is_listed_under_both(rig):
    run(rig, "agent.gamma=0.5")
    run(rig, "agent.gamma=0.8", "stop.max_updates=30")
    run(rig, "agent.gamma=0.8", "stop.max_updates=30", folder="other")
    groups = group_runs([RunFolder(rig.folder / name) for name in ("run", "other")])
    assert [group.settings for group in groups] == [
        {"agent.gamma": v} for v in ("0.5, then 0.8", 0.8)
    ]


@pytest.mark.parametrize("agent", ["apex", "sac", "ppo"])
def test_first_weights_are_the_incumbent_and_move_only_slowly(rig, agent):
    settings = f"agent.name={agent}", "evaluation.every=10", "learner.publish_every=1"
    settings += ("agent.rollout=32",) * (agent == "ppo")
    rig.learner(*settings, env="Constant", folder="source", opened=False).save()
    warm = f"run.init_from={rig.folder / 'source'}"
    learner, actor = rig.learner(*settings, warm, env="Constant"), rig.actor()
    first = {
        name: value.detach().clone() for name, value in learner.agent.policy.named_parameters()
    }
    assert learner.evaluator.selection.incumbent.updates == 0
    rig.train(learner, actor, until=lambda: learner.counters.updates >= 50)
    now = dict(learner.agent.policy.named_parameters())
    torch.testing.assert_close(now, first, atol=1e-4, rtol=0)
    rig.train(learner, actor, until=lambda: "best" in scores(learner))


@pytest.mark.long
@pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])
@pytest.mark.parametrize(
    "kwargs",
    [
        "name='Fined', fine=100",
        "name='Fined', fine=1e6",
        "name='Glitch', size=-1e9",
        "name='Glitch', size=1e9",
        "name='Insured'",
        "name='Dropouts'",
        "name='normalised'",
        "name='Handover'",
    ],
)
def test_with_no_settings_it_still_learns_to_call_the_coin(commands, kwargs, continuous):
    own = f"--set=env.kwargs={{{kwargs}, continuous={str(continuous).lower()}}}"
    options = "--env=support.hazards:make", own, "--run-dir=run", "--max-steps=12000"
    commands.run("apex", "train", *options)
    played = [plain_returns(load_policy(commands.folder / "run"), [n]) for n in range(50)]
    assert np.mean(played) > 19
    assert read_summary(commands.folder / "run")["baseline"] is False
