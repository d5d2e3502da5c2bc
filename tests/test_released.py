"""Run folders and programs as releases had them. Never rewrite one: add a folder for a new one."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

from apex_mesh import load_policy
from apex_mesh.cli.__main__ import main
from apex_mesh.cli.studies.search import suggest
from apex_mesh.cli.studies.trials import Record
from apex_mesh.common.agents import kit
from apex_mesh.learner.options import Request
from support.commands import read_metrics, read_summary
from support.examples import commands_in, corridor_policy, courier_success
from support.parts import prepare_job, wait_until
from support.rig import run_with_actor

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("old", sorted(RELEASED.glob("*/run")), ids=lambda p: p.parent.name)
def test_a_run_folder_opens_and_resumes_whole(rig, old, caplog):
    folder, before = shutil.copytree(old, rig.folder / "run"), read_summary(old)
    policy = load_policy(folder)
    env = policy.make_env()
    assert policy.act(*env.reset(seed=0)) in env.action_space

    goal = {"stop.max_updates": before["updates"] + 10}
    learner = rig.learner_for(prepare_job(Request(folder, flags=goal), rig.address.run))
    assert learner.intake.store.stats().size == before["replay_size"] > 0
    assert learner.agent.optimizer.steps == learner.counters.updates == before["updates"]
    assert "WARNING" not in caplog.text
    assert learner.job.config.network.pad_images == (old.parent.name >= "format-3")
    assert learner.job.config.actor.hung_seconds is None
    assert learner.job.config.evaluation.max_steps is None
    status = run_with_actor(rig, learner)
    assert (status.state, status.best_return is not None) == ("finished", True)
    assert read_metrics(folder)[0] == read_metrics(old)[0]


@pytest.mark.parametrize("old", sorted(RELEASED.glob("*/run")), ids=lambda p: p.parent.name)
def test_a_run_folder_opens_in_every_command(old, tmp_path, monkeypatch):
    def run(*words):
        return CliRunner().invoke(main, [words[0], str(old), *words[1:]])

    monkeypatch.chdir(tmp_path)
    assert [run(name).exit_code for name in ("status", "plot", "eval", "compare")] == [0] * 4
    (group,) = json.loads(run("compare", "--json").stdout)["groups"]
    assert group["mean_return"] == read_summary(old)["best_return"]
    has_final = (old / "checkpoints/final.policy").exists()
    assert ("mean return" if has_final else "only the best") in run(
        "eval", "--weights=final"
    ).output


def test_a_run_with_a_setting_and_weights_that_are_retired_trains_on(rig):
    folder = shutil.copytree(RELEASED / "format-2/ppo", rig.folder / "run")
    steps = read_summary(folder)["env_steps"] + 3000
    request = Request(folder, flags={"stop.max_steps": steps})
    status = run_with_actor(rig, rig.learner_for(prepare_job(request, rig.address.run)))
    assert (status.state, status.env_steps, status.best_return) == ("finished", steps, -200)


@pytest.fixture
def as_released(commands, tmp_path):
    commands.folder = shutil.copytree(RELEASED / "format-2/examples", tmp_path / "examples")
    return partial(commands_in, commands.folder)


def test_a_script_with_its_own_network_runs_unchanged(commands, as_released):
    (line,) = as_released("own_network.py")
    script, folder = commands.start(*line), commands.folder / "runs/bearings"
    wait_until(lambda: any(row["updates"] for row in read_metrics(folder)))
    children = psutil.Process(script.pid).children()
    next(child for child in children if "apex_mesh.cli" in child.cmdline()).terminate()
    assert (script.wait(60), "Its first move is" in script.output()) == (0, True)


@pytest.mark.long
def test_a_script_with_its_own_network_still_learns(commands, as_released):
    assert courier_success(commands, as_released("own_network.py")) > 0.8


def test_an_agent_runs_unchanged(commands, as_released):
    (line,) = as_released("own_agent.py")
    commands.run(*line, "--max-updates=100", "--run-dir=run")
    summary = read_summary(commands.folder / "run")
    assert (summary["state"], summary["skipped_updates"], summary["updates"] > 0) == (
        "finished",
        0,
        True,
    )


def test_a_producer_runs_unchanged(commands, as_released, rig):
    assert corridor_policy(commands, as_released("producer.py"), rig) == [1] * 6


def test_the_kit_keeps_its_names():
    names = (
        "Agent AgentSettings Context Decision UpdateResult Optimizer Torso ValueSettings Window "
    )
    names += "copy_weights frozen_copy push_frame transitions"
    assert set(names.split()) <= set(kit.__all__)


@pytest.mark.parametrize("old", sorted(RELEASED.glob("*/policy-*")), ids=lambda path: path.name)
def test_a_saved_policy_acts_as_it_did(old):
    policy, record = load_policy(old), json.loads((old / "actions.json").read_text())
    actions = [policy.act(np.float32(observation)) for observation in record["observations"]]
    np.testing.assert_allclose(actions, record["actions"], atol=1e-4)


def test_a_sweeps_record_opens_whole():
    saved = json.loads((path := RELEASED / "sweep-1/sweep.json").read_text())
    record = Record(settings=saved["settings"], space=saved["space"]).resumed_from(path)
    assert record.model_dump(mode="json", exclude={"trials": {"__all__": {"feasible"}}}) == saved
    assert (record.ranked()[-1].number, suggest(record, 21).keys()) == (20, saved["space"].keys())
