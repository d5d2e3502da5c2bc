import shutil

import numpy as np
import pytest

from apex_mesh.cli.evaluate import evaluate
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.runs.datasets import write_dataset
from support.parts import make_agent
from support.rig import run_with_actor, take_in
from support.scored import read_ledgers
from support.shapes import locksmith

LOCK = "support.shapes:Lock"


def record(folder, env="Constant", pay=7.0, steps=4):
    """Two episodes in which every step pays `pay`."""
    task = make_agent(env).task
    seen, done = (
        [task.observation_space.sample()] * (steps + 1),
        [task.action_space.sample()] * steps,
    )
    episode = Trajectory(seen, [None] * len(seen), done, [pay] * steps, [False] * steps)
    write_dataset(str(folder / "logs"), task, [episode] * 2)
    return f"run.demonstrations={folder / 'logs'}"


def shown_share(rig, learner):
    """Of each of the agent's batches."""
    actor = rig.actor()
    while not learner.intake.store.can_sample():
        rig.send_one(actor)
        take_in(learner)
    rewards = learner.intake.store.sample(0, 1).rows["reward"]
    return set((rewards.max(1) == 7).reshape(learner.agent.batches, -1).mean(1))


@pytest.mark.parametrize("agent", ["apex", "rlsvi", "r2d2", "sac"])
def test_half_of_each_batch_is_theirs_also_after_a_resume_without_the_dataset(rig, agent):
    settings = record(rig.folder), f"agent.name={agent}"
    first = rig.learner(*settings, env="Constant")
    assert first.intake.store.stats().size == 8
    assert shown_share(rig, first) == {0.5}
    first.step()
    first.save()
    first.lease.release({})
    shutil.rmtree(rig.folder / "logs")
    assert shown_share(rig, rig.learner(settings[1], env="Constant")) == {0.5}


def test_faulty_data_and_an_agent_that_cannot_use_any_are_refused(rig):
    setting = record(rig.folder, pay=np.nan)
    with pytest.raises(ConfigError, match=r"Episode 0 of .* reward holds NaN"):
        rig.learner(setting, env="Constant")
    with pytest.raises(ConfigError, match="a3c cannot learn from --demonstrations"):
        rig.learner(setting, "agent.name=a3c", env="Constant")
    assert not (rig.folder / "run").exists()


def test_the_controllers_steps_count_as_the_runs_and_are_made_once(rig):
    (ledgers := rig.folder / "ledgers").mkdir()
    settings = "run.controller=support.scored:always_one", f"env.kwargs.ledgers={ledgers}"
    settings += ("evaluation.kwargs.ledgers=''",)
    for steps in 200, 300:
        learner = rig.learner(
            *settings, f"stop.max_steps={steps}", env="support.scored:Metered", opened=False
        )
        status = run_with_actor(rig, learner)
        assert (
            status.env_steps == status.replay_size == sum(map(len, read_ledgers(ledgers))) == steps
        )
        assert learner.intake.store.memory.size == steps - 20


@pytest.mark.parametrize("agent", ["apex", "sac"])
def test_ten_of_them_open_a_lock_that_exploration_does_not(rig, agent):
    places = list(range(13))
    moves, pay = [locksmith(place, {}) for place in places[:-1]], [0] * 11 + [1]
    episode = Trajectory(places, [None] * 13, moves, pay, list(map(bool, pay)))
    write_dataset(str(rig.folder / "logs"), make_agent(LOCK).task, [episode] * 10)
    settings = f"agent.name={agent}", "network.hidden=[64]", "replay.batch_size=64"
    settings += "stop.target_return=1", "stop.max_updates=3000", "evaluation.every=100"
    shown = f"run.demonstrations={rig.folder / 'logs'}"
    assert run_with_actor(rig, rig.learner(*settings, shown, env=LOCK, opened=False)).reached_target


def test_apex_eval_records_the_episodes_that_it_scores(rig):
    env, logs = "support.shapes:MaskedWalk", rig.folder / "logs"
    run_with_actor(rig, rig.learner("stop.max_updates=5", env=env, opened=False))
    score = evaluate(rig.folder / "run", 4, record=logs)
    rows = rig.learner(
        f"run.demonstrations={logs}", env=env, folder="next", opened=False
    ).job.dataset.rows
    assert rows["reward"].sum() == pytest.approx(sum(score["returns"]))
    assert (rows["last"].sum(), rows["action_mask"][0].tolist()) == (4, [True, True, False])


def test_a_copy_that_hangs_under_the_controller_plays_its_episode_again(rig, caplog):
    settings = "env.isolate=true", "actor.hung_seconds=1", "stop.max_steps=400"
    settings += "run.controller=support.scored:always_one", f"env.kwargs.mark={rig.folder / 'hung'}"
    learner = rig.learner(*settings, env="support.scored:OneCopyHangs")
    assert (30 <= learner.counters.env_steps <= 40, "did not answer" in caplog.text) == (True, True)
