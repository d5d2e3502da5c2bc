"""What whole runs report, beside what a plain loop finds."""

import json
import logging
import secrets
import shutil

import numpy as np
import pytest

from apex_mesh import evaluate, load_policy
from apex_mesh.cli.compare.groups import group_runs
from apex_mesh.cli.score_table import describe
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.learner.reporting.announcements import describe_scores
from support.commands import read_summary
from support.misleading import Overdriven
from support.oracles import plain_returns
from support.rig import run_with_actor, scores

LOTTERY = "support.scored:Lottery"
SHORT = "stop.max_updates=30", "evaluation.every=10"
both_ways = pytest.mark.parametrize("isolate", ["env.isolate=false", "env.isolate=true"])


def run(rig, *settings, **options):
    return run_with_actor(rig, rig.learner(*settings, opened=False, **options))


@both_ways
def test_a_finished_run_reports_what_a_plain_loop_finds_beside_its_controller(rig, isolate):
    own = "run.controller=support.scored:always_one", "env.kwargs.gain=0.25"
    status, folder = run(rig, *SHORT, isolate, *own, env=LOTTERY), RunFolder(rig.folder / "run")
    best, policy = status.scores["best"], load_policy(folder.path)
    returns = plain_returns(policy, range(best.seed, best.seed + best.episodes))
    assert status.best_return == folder.best_policy().mean_return == pytest.approx(np.mean(returns))
    gain = 0.25 * (policy.act(np.ones(1)) - 1)
    assert (status.difference, *status.difference_interval) == pytest.approx([gain] * 3, abs=1e-6)
    assert evaluate(folder.path, 3)["difference"] == pytest.approx(gain, abs=1e-6)
    assert (status.score_source, folder.policy("final").updates) == ("evaluation", 30)


@both_ways
def test_evaluations_play_the_held_out_env_and_training_does_not(rig, isolate):
    status = run(rig, *SHORT, "evaluation.kwargs.pay=3", isolate, env="Constant")
    assert (status.train_return, status.best_return) == (5, 15)


def test_a_long_episode_counts_whole(rig):
    status = run(rig, *SHORT, "env.kwargs.length=10_500", env="Constant")
    assert (status.best_return, status.cut_at) == (10_500, None)
    score = evaluate(rig.folder / "run", 1)
    assert (score["mean_return"], score["cut_at"]) == (10_500, None)


def test_an_endless_episode_is_shown_per_step_everywhere(rig, monkeypatch):
    monkeypatch.setattr("apex_mesh.common.episodes.statistics.ENDLESS_STEPS", 50)
    status = run(rig, *SHORT, "env.kwargs={length=-1, pay=2}", env="Constant")
    score, (group,) = evaluate(rig.folder / "run", 2), group_runs([RunFolder(rig.folder / "run")])
    assert (status.cut_at, score["cut_at"], score["return_per_step"]) == (50, 50, 2)
    for text in status.headline()["best"], status.headline()["eval"], describe(score):
        assert "2 per step, cut at step 50" in text
    assert (status.figures()["eval_return_per_step"], group.to_data()["returns"]) == (2, [2])
    assert "eval_return" not in status.figures()


@both_ways
@pytest.mark.parametrize("offset", [0, -5])
def test_episodes_that_break_the_simulator_count_against_their_player(rig, isolate, offset):
    class Overdrives:
        reset, act = (lambda *_: None), (lambda *_: 2)

    rig.learner(isolate, f"env.kwargs.offset={offset}", env="support.misleading:Overdriven").save()
    score = evaluate(rig.folder / "run", 4, controller="support.misleading:overdrives")
    earned = plain_returns(Overdrives(), range(4), Overdriven(offset))
    assert score["controller_score"]["failures"] == 4
    assert score["controller_returns"] <= earned
    assert "4 of 4 episodes failed" in describe(score)
    if not score["failures"]:
        assert max(score["controller_returns"]) <= min(score["returns"])


def test_a_finished_run_is_scored_again_on_other_cases_and_keeps_its_weights(rig):
    def scored(pay):
        status = run(rig, *SHORT, f"evaluation.kwargs.pay={pay}", env="Constant")
        return status, RunFolder(rig.folder / "run").policy("final").state_dict

    (_, before), (status, after) = scored(2), scored(3)
    assert (status.updates, status.best_return, status.final_return) == (30, 15, 15)
    np.testing.assert_equal(after, before)


def test_a_resume_keeps_the_average_and_the_recency_and_scores_the_incumbent_afresh(rig):
    settings = "evaluation.every=10", "replay.capacity=64", "learner.publish_every=1"
    first, actor = rig.learner(*settings, env="Constant"), rig.actor()
    rig.train(first, actor, until=lambda: first.counters.updates > 60 and "best" in scores(first))
    first.intake.count()
    first.save()
    first.lease.release({})
    second = rig.learner("evaluation.every=100_000", env="Constant")
    assert second.evaluator.average.weights.has_values_of(first.evaluator.average.weights)
    assert second.evaluator.selection.incumbent.has_values_of(first.evaluator.selection.incumbent)
    assert second.intake.store.memory._recency.max() == first.intake.store.memory._recency.max()
    assert second.reporter.status("running").best_return is None
    rig.train(second, actor, until=lambda: "best" in scores(second))


def test_scored_weights_come_back_when_training_declines(rig):
    learner, actor = rig.learner("evaluation.every=10", env="Constant"), rig.actor()
    rig.train(learner, actor, until=lambda: "best" in scores(learner))
    scored, folder = learner.evaluator.saved.weights.updates, RunFolder(rig.folder / "run")
    learner.counters.updates += 1000
    for latest, saved in (6, learner.counters.updates), (4, scored):
        learner.intake.recent_returns.extend([latest] * 10)
        learner.evaluator.average.add(learner.publisher.current())
        learner.counters.train_seconds += 100
        learner.evaluator.step(None)
        assert folder.best_policy().updates == saved


@pytest.fixture
def package(rig, monkeypatch):
    """An env whose reward is in a file that its `__init__.py` only imports."""
    monkeypatch.chdir(rig.folder)
    (folder := rig.folder / f"plant_{secrets.token_hex(4)}").mkdir()
    (folder / "__init__.py").write_text(
        "from support.envs import Constant\n"
        "def make():\n    from .tariff import PAY\n    return Constant(pay=PAY)\n"
    )
    (folder / "tariff.py").write_text("PAY = 1\n")
    return folder


def edit(package, text):
    (package / "tariff.py").write_bytes(text)
    shutil.rmtree(package / "__pycache__", ignore_errors=True)


@pytest.mark.parametrize(
    ("text", "setting", "kept", "score"),
    [
        (b"PAY = 2", "false", False, 10),
        (b"PAY = 2", "true", True, 10),
        (b"PAY = 1\r\n", "false", True, 5),
    ],
)
def test_after_an_edit_the_score_is_new_and_the_old_replay_is_set_aside(
    rig, package, caplog, text, setting, kept, score
):
    rig.imports = [package.name]
    options = {"env": f"{package.name}:make", "examined": True}
    assert run(rig, *SHORT, **options).best_return == 5
    edit(package, text)
    learner = rig.learner(*SHORT, f"replay.keep_after_edit={setting}", opened=False, **options)
    assert bool(learner.intake.store.stats().size) == kept
    assert (rig.folder / "run/checkpoints/replay-before-edit/index").exists() != kept
    assert (f"changed, in {package.name}.tariff" in caplog.text) == (score == 10)
    assert run_with_actor(rig, learner).best_return == score


def test_an_actor_whose_env_imports_other_code_is_turned_away(rig, package):
    rig.learner(env=f"{package.name}:make", examined=True)
    rig.send_one(rig.actor([package.name], local=False))
    edit(package, b"PAY = -1")
    with pytest.raises(ConfigError, match=r"its module '\w+\.tariff' differs"):
        rig.actor([package.name], local=False).step()


def test_runs_are_compared_on_the_same_episodes(rig):
    for name, episodes in ("a", 2), ("b", 3):
        run(rig, *SHORT, f"evaluation.episodes={episodes}", env=LOTTERY, folder=name)
    assert len({read_summary(rig.folder / name)["best_return"] for name in "ab"}) == 2
    groups = group_runs([RunFolder(rig.folder / name) for name in "ab"])
    assert len({group.to_data()["mean_return"] for group in groups}) == 1


def test_the_closing_lines_point_at_a_policy_that_quits(rig, caplog):
    caplog.set_level(logging.INFO)
    status = run(rig, *SHORT, env="Constant")
    assert "quitting" not in " ".join(describe_scores(status))
    status.scores["best"] = status.scores["best"].model_copy(update={"mean_steps": 2})
    assert "after 2 steps, and later weights after 5" in " ".join(describe_scores(status))


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "settings", "least"),
    [
        ("Insured", [], 19),
        ("Insured", ["env.kwargs.idle=8", "replay.samples_per_insert=64"], 19),
        ("Overdriven", [], 30),
        ("Overdriven", ["env.kwargs.offset=-5"], -70),
        ("Seasons", ["env.kwargs.length=15_000", "stop.max_steps=100_000"], 14_500),
    ],
)
def test_with_no_settings_it_finds_the_right_policy_and_says_what_it_scores(
    commands, env, settings, least
):
    options = f"--env=support.misleading:{env}", "--run-dir=run", "--set=stop.max_steps=20_000"
    commands.run("apex", "train", *options, *(f"--set={setting}" for setting in settings))
    episodes = 2 if env == "Seasons" else 300
    summary, score = (
        read_summary(commands.folder / "run"),
        evaluate(commands.folder / "run", episodes),
    )
    assert (score["mean_return"] > least, score["failures"] < episodes / 10) == (True, True)
    assert summary["best_return"] == pytest.approx(score["mean_return"], rel=0.1)


@pytest.mark.long
def test_a_resume_relearns_an_env_that_has_changed(commands):
    options = "--env=support.misleading:Rewired", "--set=env.kwargs.switch=switch", "--run-dir=run"
    commands.run("apex", "train", *options, "--max-steps=10000")
    (commands.folder / "switch").touch()
    commands.run("apex", "train", *options, "--max-steps=30000")
    assert read_summary(commands.folder / "run")["best_return"] > 19
    assert json.loads(commands.run("apex", "eval", "run", "--json"))["mean_return"] > 19
