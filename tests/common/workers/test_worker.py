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
from apex_mesh.common.envs.batch import Start
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.protocol.wire import joined, rows_where
from apex_mesh.common.workers.examination import examine
from apex_mesh.common.workers.pool import Pool
from apex_mesh.common.workers.timeouts import Timeouts
from apex_mesh.learner.options import Request
from support.commands import TESTS, read_summary
from support.parts import make_agent, play, pool_for, prepare_job, task_for

LONELY = "support.awkward:Lonely"


def test_an_env_that_allows_one_instance_trains_and_is_scored(commands, tmp_path):
    sizes = "actor.envs=2", "replay.warmup=100", "evaluation.every=10", "evaluation.episodes=2"
    options = f"--env={LONELY}", "--run-dir=run", "--actors=1", "--target-return=5"
    output = commands.run("apex", "train", *options, *(f"--set={size}" for size in sizes))
    assert "each gets a process of its own" in output
    assert read_summary(tmp_path / "run")["best_return"] == 5


def test_an_env_that_allows_more_shares_a_worker(tmp_path):
    request = Request(tmp_path, flags={"env.id": "support.envs:Constant"})
    assert prepare_job(request, "test").config.env.isolate is False


def started(pool, seed):
    for copy in pool.copies:
        pool.start(copy, Start(seed + copy))
    return stepped(pool, pool.task.blank_actions(pool.size))


def stepped(pool, actions):
    """The rows of all copies, once each has answered."""
    pool.send(np.arange(pool.size), actions)
    rows = {}
    while len(rows) < pool.size:
        copies, step, _, _ = pool.receive(1)
        rows |= {copy: rows_where(step, copies == copy) for copy in copies.tolist()}
        pool.send([], actions[:0])
    return joined([rows[copy] for copy in range(pool.size)])


def test_an_env_that_always_raises_ends_the_scoring_with_its_own_frames(caplog):
    agent = make_agent(LONELY, "env.isolate=true", "env.kwargs.fails=true")
    with pytest.raises(RunError, match="every time: ZeroDivisionError: the simulator broke"):
        play(agent, 1, envs=1)
    assert re.findall(r'File ".*/(\w+.py)', caplog.text) == ["awkward.py"]


def test_a_worker_knows_an_id_that_only_this_process_has_registered(monkeypatch):
    spec = EnvSpec("Local-v0", "support.brittle:Quiz")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert examine(EnvSettings(id=spec.id)).task.actions.count == 3


def test_a_worker_has_no_torch_and_random_numbers_of_its_own_and_info_stays_in_it():
    with closing(pool_for(make_agent("support.slow:Inspector", "env.isolate=true"), 3)) as pool:
        has_torch, draws = started(pool, 0)["obs"].T
    assert (has_torch.any(), len(set(draws))) == (False, 3)


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(
    "env", ["Taxi-v4", "Pendulum-v1", pytest.param("apex/PathFinding-v0", marks=pytest.mark.long)]
)
def test_workers_give_the_rows_of_envs_in_this_process(env, isolate):
    settings, rng = EnvSettings(id=env, isolate=isolate), np.random.default_rng(0)
    pools = [Pool(settings, task := task_for(settings), 2, Timeouts(None)) for _ in range(2)]
    with closing(pools[0].fill()) as theirs:
        ours = pools[1].fill(make_batch(settings, task, 2))
        np.testing.assert_equal(started(theirs, 7), started(ours, 7))
        for _ in range(220):
            column = task.actions.column
            actions = (rng.random((2, *column.shape)) * (column.below or 1)).astype(column.dtype)
            np.testing.assert_equal(stepped(theirs, actions), stepped(ours, actions))


def test_a_script_is_not_run_again_by_workers_and_their_prints_stay_out_of_its_output(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from apex_mesh.common.base.settings import EnvSettings\n"
        "from apex_mesh.common.workers.examination import examine\n"
        "print(examine(EnvSettings(id='support.slow:Inspector')).task.masked)"
    )
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    assert subprocess.check_output([sys.executable, script], env=environment) == b"False\n"
