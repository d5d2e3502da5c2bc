import json

import imageio_ffmpeg
import numpy as np
import pytest
from click.testing import CliRunner

import apex_mesh
from apex_mesh.cli.__main__ import main
from apex_mesh.cli.evaluate import confidence_interval
from apex_mesh.common.base.errors import ConfigError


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
