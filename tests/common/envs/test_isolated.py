import os
import signal
from contextlib import closing

import psutil
import pytest

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.isolated import IsolatedEnv
from support.commands import is_running, read_summary
from support.parts import wait_until

LONELY = "support.awkward:Lonely"


def test_an_env_that_allows_one_instance_trains_and_is_scored(commands, tmp_path):
    sizes = "actor.envs=2", "replay.warmup=100", "evaluation.every=10", "evaluation.episodes=2"
    options = f"--env={LONELY}", "--run-dir=run", "--actors=1", "--target-return=5"
    output = commands.run("apex", "train", *options, *(f"--set={size}" for size in sizes))
    assert "each gets a process of its own" in output
    assert read_summary(tmp_path / "run")["best_return"] == 5


def test_an_env_that_allows_more_stays_in_its_actor(rig):
    assert rig.learner(env="Constant").agent.config.env.isolate is False


def test_what_the_env_raises_comes_with_its_traceback():
    with closing(IsolatedEnv(EnvSettings(id=LONELY, kwargs={"fails": True}))) as env:
        env.reset()
        with pytest.raises(RunError, match=r"(?s)awkward\.py.*the simulator broke"):
            env.step(0)


def test_the_death_of_its_process_is_reported():
    with closing(IsolatedEnv(EnvSettings(id=LONELY))) as env:
        env.reset()
        process = psutil.Process(env.step(0)[4]["pid"])
        assert process.ppid() == os.getpid()
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: not is_running(process))
        with pytest.raises(RunError, match="has died"):
            env.step(0)
