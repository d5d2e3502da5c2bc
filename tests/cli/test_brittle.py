"""Commands on envs that fail, wander or take their time to close."""

import json
import signal

import psutil
import pytest

from apex_mesh import evaluate
from apex_mesh.common.base.errors import ConfigError
from support.brittle import order
from support.commands import is_running, read_metrics, read_summary
from support.parts import wait_until

ON_CUE = "--env=support.brittle:OnCue", "--set=env.kwargs.folder=.", "--run-dir=run", "--actors=1"
long = pytest.mark.long


def latest(folder, figure):
    return (read_metrics(folder / "run") or [{figure: 0}])[-1][figure]


def test_an_env_with_every_fault_is_trained_and_scored(commands, tmp_path):
    options = "--env=support.brittle:Brittle", "--run-dir=run", "--set=actor.hung_seconds=1"
    output = commands.run("apex", "train", *options, "--target-return=10", "--max-seconds=120")
    summary = read_summary(tmp_path / "run")
    assert (summary["reached_target"], summary["rejected_messages"]) == (True, 0)
    assert output.count("Traceback") <= 1
    assert evaluate(tmp_path / "run", 30)["returns"] == [10] * 30


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=long)])
def test_every_copy_is_closed_and_no_process_outlives_the_run(commands, tmp_path, number):
    slow = "--set=env.kwargs.helpers=true", "--set=env.kwargs.close_seconds=1"
    launcher = commands.start("apex", "train", *ON_CUE, *slow, "--envs=4")
    wait_until(lambda: latest(tmp_path, "updates"))
    order(tmp_path, "hang")
    wait_until(lambda: list(tmp_path.glob("*.taken")))
    family = psutil.Process(launcher.pid).children(recursive=True)
    assert sum(process.name() == "sleep" for process in family) == 8
    launcher.send_signal(number)
    assert launcher.wait(60) == (0 if number == signal.SIGTERM else -number)
    wait_until(lambda: not any(map(is_running, family)))
    assert not list(tmp_path.glob("*.open"))


@long
@pytest.mark.parametrize("how", ["hang", "abort"])
def test_an_actor_that_its_env_takes_down_comes_back_with_workers(commands, tmp_path, how):
    settings = "--set=env.isolate=false", "--set=actor.hung_seconds=2"
    launcher = commands.start("apex", "train", *ON_CUE, *settings)
    for restarts in 1, 2:
        goal = latest(tmp_path, "env_steps") + 2000
        wait_until(lambda goal=goal: latest(tmp_path, "env_steps") > goal)
        order(tmp_path, how)
        wait_until(lambda restarts=restarts: latest(tmp_path, "env_restarts") == restarts)
    assert launcher.output().count("serves run") == 2
    assert ("SIGABRT" in launcher.output()) == (how == "abort")


def test_an_env_may_change_folders_and_parse_arguments_when_it_is_imported(commands, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/data").touch()
    (tmp_path / "plant.py").write_text(
        "import argparse, os\n"
        "from support.brittle import Wanders\n"
        "argparse.ArgumentParser().parse_args()\n"
        "os.chdir('model')\n"
        "def make():\n"
        "    os.stat('data')\n"
        "    return Wanders()\n"
        "def rule(observation, info):\n"
        "    return observation.argmax()\n"
    )
    options = "--env=plant:make", "--controller=plant:rule", "--run-dir=run"
    commands.run("apex", "train", *options, "--target-return=10", "--max-seconds=120")
    score = json.loads(commands.run("apex", "eval", "run", "--json", "--controller=plant:rule"))
    assert (score["mean_return"], score["controller_return"]) == (10, 10)


def test_an_env_with_spaces_alone_cannot_be_scored_and_says_so(rig):
    rig.learner(env="support.awkward:SpacesOnly").save()
    with pytest.raises(ConfigError, match="has spaces and no step"):
        evaluate(rig.folder / "run")
