"""Run folders as releases wrote them. Never rewrite one: add a folder for each new format."""

import shutil
from pathlib import Path

import pytest

from apex_mesh.common.policy import load_policy
from apex_mesh.learner.job import prepare_job
from apex_mesh.learner.options import Request
from support.commands import read_metrics, read_summary
from support.rig import run_with_actor


@pytest.mark.parametrize(
    "old", sorted(Path(__file__).parent.glob("folders/*")), ids=lambda p: p.name
)
def test_it_opens_and_resumes_whole(rig, old, caplog):
    folder, before = shutil.copytree(old, rig.folder / "run"), read_summary(old)
    policy = load_policy(folder)
    env = policy.make_env()
    assert policy.act(*env.reset(seed=0)) in env.action_space

    goal = {"stop.max_updates": before["updates"] + 10}
    learner = rig.learner_for(prepare_job(Request(folder, flags=goal), rig.address.run))
    assert learner.intake.store.stats().size == before["replay_size"] > 0
    assert learner.agent.optimizer.steps == learner.counters.updates == before["updates"]
    assert "WARNING" not in caplog.text
    status = run_with_actor(rig, learner)
    assert (status.state, status.best_return >= before["best_return"]) == ("finished", True)
    assert read_metrics(folder)[0] == read_metrics(old)[0]
