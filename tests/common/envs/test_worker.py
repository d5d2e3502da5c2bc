import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batch import local_batch
from apex_mesh.common.envs.pool import make_batch
from apex_mesh.common.envs.probe import probe_task
from apex_mesh.learner.job import prepare_job
from apex_mesh.learner.options import Request
from support.commands import TESTS, read_summary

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


def test_what_the_env_raises_comes_with_its_traceback():
    with pool_of(LONELY, 2, fails=True) as envs:
        envs.reset(0)
        with pytest.raises(RunError, match=r"(?s)awkward\.py.*the simulator broke"):
            envs.step(np.zeros(2, int))


def test_the_death_of_its_process_is_reported(tmp_path):
    with pool_of("support.slow:Remote", 1, folder=str(tmp_path)) as envs:
        envs.reset(0)
        (tmp_path / "order").write_text("die")
        with pytest.raises(RunError, match="has died"):
            envs.step(np.zeros(1, int))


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
