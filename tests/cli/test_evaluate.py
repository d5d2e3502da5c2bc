import json

import imageio_ffmpeg
import numpy as np
import pytest
from click.testing import CliRunner

import apex_mesh
from apex_mesh.cli.__main__ import main
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.estimates import confidence_interval
from support.rig import scores
from support.scored import Alternates, always_one


def test_it_reports_steps_and_success_and_takes_other_settings(rig):
    rig.learner("env.kwargs.succeeds=true", env="Constant").save()

    def evaluate(*options):
        return CliRunner().invoke(main, ["eval", str(rig.folder / "run"), *options]).output

    assert "5 steps each, 100.0% successful" in evaluate()
    other = "--set=env.kwargs.length=3", "--set=env.kwargs.succeeds=false"
    score = json.loads(evaluate(*other, "--json"))
    assert (score["mean_return"], score["mean_steps"], score["success_rate"]) == (3, 3, 0)
    assert "does not fit" in evaluate("--set=network.hidden=[3]")


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (3, 4.303), (20, 2.093), (20_001, 1.960)])
def test_the_interval_is_students(count, t):
    """`t` is the tabulated 97.5% quantile."""
    values = np.random.default_rng(0).normal(5, 2, count)
    margin = t * values.std(ddof=1) / count**0.5
    low, high = confidence_interval(values.tolist()) - values.mean()
    assert (-low, high) == pytest.approx((margin, margin), rel=3e-4)


def film(rig, env, name, *settings):
    rig.learner(*settings, env=env).save()
    options = "--episodes=1", f"--video={rig.folder / name}"
    return CliRunner().invoke(main, ["eval", str(rig.folder / "run"), *options])


@pytest.mark.parametrize(
    ("name", "channels"), [("mein Lauf: schön.gif", [3]), ("-run.MP4", [4]), ("grey.gif", [])]
)
def test_a_video_shows_every_step_of_an_episode(rig, name, channels):
    assert film(rig, "support.awkward:Film", name, f"env.kwargs.channels={channels}").exit_code == 0
    about, *frames = imageio_ffmpeg.read_frames(str(rig.folder / name))
    assert about["fps"] == 5
    assert [np.median(list(frame)) for frame in frames] == pytest.approx(range(0, 240, 40), abs=3)


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        ("Constant", "run.gif", "has no render mode rgb_array"),
        ("support.awkward:Film", "run.avi", "must end in .gif or .mp4"),
        ("support.awkward:Film", "nowhere/run.gif", "No such file or directory"),
    ],
)
def test_a_video_that_cannot_be_made_is_explained(rig, env, name, message):
    assert message in film(rig, env, name).output
    assert not (rig.folder / name).exists()


@pytest.mark.parametrize(
    ("argument", "message"), [("channels=[7]", "gave (31, 45, 7)"), ("dtype=float32", "above 1")]
)
def test_a_picture_that_would_be_misread_is_refused(rig, argument, message):
    assert message in film(rig, "support.awkward:Film", "a.gif", f"env.kwargs.{argument}").output


def test_the_function_returns_what_the_command_prints(rig):
    rig.learner(env="Constant").save()
    options = "--episodes=3", "--set=env.kwargs.length=2", "--json"
    printed = CliRunner().invoke(main, ["eval", str(rig.folder / "run"), *options]).stdout
    found = apex_mesh.evaluate(rig.folder / "run", episodes=3, settings={"env.kwargs.length": 2})
    assert (found, found["returns"]) == (json.loads(printed), [2, 2, 2])
    with pytest.raises(ConfigError, match="episodes must be"):
        apex_mesh.evaluate(rig.folder / "run", episodes=0)


def scored(rig, **options):
    return apex_mesh.evaluate(rig.folder / "run", **options)


@pytest.mark.parametrize("isolate", [False, True])
def test_the_controller_is_compared_episode_by_episode(rig, isolate):
    settings = "env.kwargs.gain=0.25", f"env.isolate={isolate}"
    learner = rig.learner(*settings, env="support.scored:Lottery")
    learner.save()
    gain = 0.25 * (apex_mesh.load_policy(rig.folder / "run").act(np.ones(1)) - 1)
    score = scored(rig, episodes=7, controller=Alternates)
    assert score["controller_return"] == pytest.approx(score["mean_return"] - gain, abs=1e-6)
    assert score["difference_interval"] == pytest.approx([gain, gain], abs=1e-6)
    assert np.ptp(score["interval"]) > 0.5


def test_a_vectorised_env_is_paired_too(rig):
    rig.learner(env="CartPole-v1").save()
    policy = apex_mesh.load_policy(rig.folder / "run")
    env, lengths = policy.make_env(), []
    for act in policy.act, always_one:
        for seed in range(3):
            seen, steps = env.reset(seed=seed)[0], 1
            while not any((answer := env.step(act(seen, {})))[2:4]):
                seen, steps = answer[0], steps + 1
            lengths.append(steps)
    score = scored(rig, episodes=3, controller="support.scored:always_one")
    assert score["returns"] + score["controller_returns"] == lengths


def test_a_plain_number_serves_as_a_boxs_action(rig):
    rig.learner("agent.name=dpg", env="Pendulum-v1").save()
    assert scored(rig, episodes=1, controller="support.scored:half_torque")["controller_return"] < 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("run.controller=always_one", "named as module:name"),
        ("run.controller=support.scored:always_on", "Did you mean 'always_one'"),
        ("run.controller=support.scored:Path", "Unknown function or class"),
        ("run.controller=support.scored:LacksReset", r"needs reset\(\) and act"),
        ("run.controller=support.scored:forgets_to_return", "gave None for Discrete"),
        ("run.controller=support.scored:divides_by_zero", "(?s)the controller.*return 1 / 0"),
        ("evaluation.kwargs.colour=1", "evaluation.kwargs.*colour"),
    ],
)
def test_a_mistake_in_what_only_evaluation_uses_shows_before_training(rig, setting, message):
    with pytest.raises(ConfigError, match=message):
        rig.learner(setting, env="Constant")


@pytest.mark.parametrize(
    ("settings", "mean"),
    [({}, 15), ({"env.kwargs.pay": 7}, 35), ({"evaluation.kwargs.length": 1}, 3)],
)
def test_it_plays_the_held_out_env_unless_told_otherwise(rig, settings, mean):
    rig.learner("env.kwargs.pay=2", "evaluation.kwargs.pay=3", env="Constant").save()
    assert scored(rig, settings=settings)["mean_return"] == mean


@pytest.mark.parametrize(("selection", "first"), [(None, 0), (0, 2), (19, 21), (20, 0)])
def test_by_default_it_replays_none_of_the_selections_episodes(rig, selection, first):
    fixed = [] if selection is None else [f"evaluation.seed={selection}"]
    rig.learner(*fixed, env="support.scored:Lottery").save()
    assert scored(rig)["returns"] == scored(rig, seed=first)["returns"]


def test_the_final_weights_can_be_chosen(rig):
    learner, actor = rig.learner("evaluation.every=1", env="Constant"), rig.actor()
    rig.train(learner, actor, until=lambda: "best" in scores(learner))
    best = learner.evaluator.saved.weights.updates
    rig.train(learner, actor, until=lambda: learner.counters.updates > best)
    learner.save()
    assert scored(rig, weights="final")["updates"] == learner.counters.updates > best
    assert scored(rig)["updates"] < learner.counters.updates
    with pytest.raises(ConfigError, match="Unknown weights 'last'"):
        apex_mesh.load_policy(rig.folder / "run", weights="last")


def test_it_prints_the_envs_own_figures_beside_the_controllers(rig):
    rig.learner(env="support.scored:Metered").save()
    options = str(rig.folder / "run"), "--controller=support.scored:always_one"
    rows = [
        line.split() for line in CliRunner().invoke(main, ["eval", *options]).stdout.split("\n")
    ]
    assert ["step,", "sum", "28", "28", "+0.0%", "0", "to", "0"] in rows
    assert rows[-2][-4:] == ["That", "shows", "no", "difference."]
