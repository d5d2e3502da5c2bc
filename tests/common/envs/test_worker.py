import os
import re
import subprocess
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batch import local_batch
from apex_mesh.common.envs.pool_batch import make_batch
from apex_mesh.common.envs.probe import probe_task
from apex_mesh.learner.job import prepare_job
from apex_mesh.learner.options import Request
from support.commands import TESTS, read_summary
from support.parts import make_agent, play

LONELY = "support.awkward:Lonely"


def test_an_env_that_allows_one_instance_trains_and_is_scored(commands, tmp_path):
    sizes = "actor.envs=2", "replay.warmup=100", "evaluation.every=10", "evaluation.episodes=2"
    options = f"--env={LONELY}", "--run-dir=run", "--actors=1", "--target-return=5"
    output = commands.run("apex", "train", *options, *(f"--set={size}" for size in sizes))
    assert "each gets a process of its own" in output
    assert read_summary(tmp_path / "run")["best_return"] == 5


def test_an_env_that_allows_more_stays_in_its_actor(tmp_path):
    request = Request(tmp_path, flags={"env.id": "support.envs:Constant"})
    assert prepare_job(request, "test").config.env.isolate is False


def pool_of(env, size, **kwargs):
    settings = EnvSettings(id=env, kwargs=kwargs, isolate=True)
    return closing(make_batch(settings, probe_task(settings), size))


def test_an_env_that_always_raises_ends_the_scoring_with_its_own_frames(caplog):
    agent = make_agent(LONELY, "env.isolate=true", "env.kwargs.fails=true")
    with pytest.raises(RunError, match="every time: ZeroDivisionError: the simulator broke"):
        play(agent, 1, envs=1)
    assert re.findall(r'File ".*/(\w+.py)', caplog.text) == ["awkward.py"]


def test_a_worker_knows_an_id_that_only_this_process_has_registered(monkeypatch):
    spec = EnvSpec("Local-v0", "support.brittle:Quiz")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert probe_task(EnvSettings(id=spec.id, isolate=True)).actions.count == 3


def test_a_worker_has_no_torch_and_random_numbers_of_its_own_and_info_stays_in_it():
    with pool_of("support.slow:Inspector", 3) as envs:
        has_torch, draws = envs.reset(0)["obs"].T
    assert (has_torch.any(), len(set(draws))) == (False, 3)


@pytest.mark.parametrize(
    "env", ["Taxi-v4", "Pendulum-v1", pytest.param("apex/PathFinding-v0", marks=pytest.mark.long)]
)
def test_workers_give_the_rows_of_envs_in_this_process(env):
    task, rng = probe_task(settings := EnvSettings(id=env)), np.random.default_rng(0)
    with pool_of(env, 2) as theirs, closing(local_batch(settings, task, 2)) as ours:
        np.testing.assert_equal(theirs.reset(7), ours.reset(7))
        for _ in range(220):
            column = task.actions.column
            actions = (rng.random((2, *column.shape)) * (column.below or 1)).astype(column.dtype)
            np.testing.assert_equal(theirs.step(actions), ours.step(actions))
            assert theirs.successes == ours.successes


def test_a_script_is_not_run_again_by_workers_and_their_prints_stay_out_of_its_output(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from apex_mesh.common.base.settings import EnvSettings\n"
        "from apex_mesh.common.envs.probe import probe_task\n"
        "print(probe_task(EnvSettings(id='support.slow:Inspector', isolate=True)).masked)"
    )
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    assert subprocess.check_output([sys.executable, script], env=environment) == b"False\n"
