import pickle

import numpy as np
import pytest
import torch

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.workers.host import InProcess
from apex_mesh.learner.configuration import survey
from apex_mesh.learner.job import make_job
from apex_mesh.learner.options import Request
from support.brittle import order
from support.rig import publish, run_with_actor

GREEDY = "agent.epsilon=0"


def next_message(rig, actor):
    rig.send_one(actor)
    return Experience.decode(rig.broker.pop(1, 1)[0])


def publish_preference(learner, action, updates):
    with torch.no_grad():
        learner.agent.policy.head.advantage[-1].bias.copy_(1e4 * torch.eye(3)[action])
    publish(learner, updates)


def newest_actions(rig, actor):
    return set(next_message(rig, actor).rows["action"][:, -8:].flat)


def test_it_waits_for_a_learner_and_then_starts(rig):
    actor = rig.actor()
    actor.step()
    assert (actor.runner, rig.queue_length()) == (None, 0)
    rig.learner()
    assert [next_message(rig, actor).serial for _ in range(3)] == [0, 1, 2]


def test_new_weights_change_its_actions_even_when_the_version_goes_back(rig):
    first, actor = rig.learner(GREEDY), rig.actor()
    for action, updates in (1, 500), (2, 510):
        publish_preference(first, action, updates)
        assert newest_actions(rig, actor) == {action}
    runner = actor.runner
    for action, updates in (0, 510), (1, 10):
        rig.broker.call(lambda client: client.delete(rig.broker.key("learner")))
        publish_preference(rig.learner(GREEDY, "replay.alpha=0.1"), action, updates)
        assert newest_actions(rig, actor) == {action}
    assert actor.runner is runner, "the envs were restarted for nothing"


@pytest.mark.parametrize("fault", ["junk", "pickle", "nan", "shape", "huge"])
def test_bad_weights_are_refused_and_counted_and_the_old_ones_kept(rig, caplog, fault):
    learner, actor = rig.learner(GREEDY), rig.actor()
    publish_preference(learner, 1, updates=1)
    assert newest_actions(rig, actor) == {1}
    weights = learner.publisher.weights(learner.publisher.copy(Counters(updates=2)))
    bias = {"nan": [np.nan, 0, 0], "shape": [1e5], "huge": np.zeros(10**6)}.get(fault, [])
    weights.state_dict[list(weights.state_dict)[-1]] = np.float32(bias)
    blob = {"junk": b"junk", "pickle": pickle.dumps(weights)}.get(fault, weights.encode())
    for version in "bad", "bad", "worse":
        learner.lease.write({"params": blob, "params:version": version})
        assert newest_actions(rig, actor) == {1}
    assert caplog.text.count("Refused the weights") == 1
    assert ("the limit is" in caplog.text) == (fault == "huge")
    actor.beat()
    assert fleet.live_actors(rig.broker)[0].rejected_weights == 2


def test_a_users_env_that_hangs_is_ended_and_its_place_is_shown(rig, caplog, tmp_path):
    settings = "actor.hung_seconds=0.5", f"env.kwargs.folder='{tmp_path}'"
    learner, actor = rig.learner(*settings, env="support.brittle:OnCue"), rig.actor()
    rig.send_one(actor)
    order(tmp_path, "hang")
    rig.train(learner, actor, until=lambda: learner.counters.env_restarts)
    assert caplog.text.count("in fail") == 1


@pytest.mark.parametrize(("env", "here"), [("CartPole-v1", True), ("Constant", False)])
def test_only_known_envs_step_in_the_actor_itself(rig, env, here):
    rig.learner(env=env)
    rig.send_one(actor := rig.actor())
    assert isinstance(actor.runner.pool._groups[0].host, InProcess) == here


def test_downloads_can_be_spaced_out(rig, monkeypatch):
    monkeypatch.setattr("apex_mesh.actor.loop.POLL_SECONDS", 1000)  # only between messages
    learner, actor = rig.learner("actor.weights_every=20", "agent.n_step=3"), rig.actor()
    seen = []
    for updates in range(1, 8):
        publish(learner, updates)
        seen.append(next_message(rig, actor).updates)
    assert seen == [1, 1, 1, 4, 4, 4, 7]


def test_it_pauses_while_the_queue_is_long(rig):
    rig.learner("actor.max_queue=3")
    actor = rig.actor()
    for _ in range(100):
        actor.step()
    assert rig.queue_length() == 3
    rig.broker.pop(1, 1)
    rig.send_one(actor)
    assert rig.queue_length() == 3


def test_equal_launches_give_distinct_streams_and_share_one_ladder(rig):
    learner = rig.learner(env="CartPole-v1")

    def check_ladder(actors):
        for actor in actors * 2:
            learner.lease.renew()
            actor.beat()
        epsilons = sorted(e for beat in fleet.live_actors(rig.broker) for e in beat.exploration)
        np.testing.assert_allclose(epsilons, 0.4 ** np.linspace(8, 1, 2 * len(actors)))

    actors = [rig.actor() for _ in range(9)]
    starts = [next_message(rig, actor).rows["obs"][:, 0] for actor in actors[:8]]
    check_ladder(actors[:8])
    for actor in actors[:5]:
        fleet.leave(rig.broker, actor.id)
    starts.append(next_message(rig, actors[8]).rows["obs"][:, 0])
    check_ladder(actors[5:])
    assert len(np.unique(np.concatenate(starts), axis=0)) == 18


def test_a_finished_run_stops_its_actors_but_not_later_ones(rig):
    learner, early, still_starting = rig.learner(), rig.actor(), rig.actor()
    next_message(rig, early)
    learner.lease.release({"finished": learner.lease.id})
    late = rig.actor()
    for actor in early, still_starting, late:
        actor.step()
    assert [actor.stop.requested for actor in (early, still_starting, late)] == [True, True, False]


def test_it_outlasts_a_suspended_learner_and_takes_up_another_task(rig):
    learner, actor = rig.learner(), rig.actor()
    assert next_message(rig, actor).rows["obs"].shape[-1] == 3
    learner.lease.release({})
    for _ in range(3):
        actor.step()
    assert (actor.stop.requested, rig.queue_length()) == (False, 0)
    rig.learner(env="CartPole-v1", folder="other")
    assert next_message(rig, actor).rows["obs"].shape[-1] == 4


def test_it_imports_nothing_on_the_word_of_redis(rig):
    rig.learner()
    with pytest.raises(ConfigError, match=r"--import support\.envs"):
        rig.actor(imports=()).step()


@pytest.mark.parametrize(
    ("env", "how", "isolated"), [("OnCue", "raise", True), ("vector_on_cue", "nan", False)]
)
def test_it_goes_on_after_a_failure_in_a_shared_worker(rig, tmp_path, env, how, isolated):
    learner = rig.learner(f"env.kwargs.folder='{tmp_path}'", env=f"support.brittle:{env}")
    rig.send_one(actor := rig.actor())
    order(tmp_path, how)
    rig.train(learner, actor, until=lambda: learner.counters.env_restarts)
    goal = learner.counters.episodes + 10
    rig.train(learner, actor, until=lambda: learner.counters.episodes > goal)
    assert (learner.counters.env_restarts, learner.counters.rejected_messages) == (1, 0)
    assert actor.runner.pool.together != isolated


@pytest.mark.parametrize("env", ["Awkward", "Narrow", "NarrowScalars"])
def test_ordinary_envs_of_unusual_types_are_learned(rig, monkeypatch, env):
    monkeypatch.setattr("sys.argv", ["apex"])
    goal = "stop.target_return=10", "stop.max_updates=5000", "evaluation.every=20", "agent.gamma=0"
    learner = rig.learner(*goal, env=f"support.brittle:{env}", opened=False)
    assert run_with_actor(rig, learner).reached_target


@pytest.mark.parametrize(("given", "copies"), [([], 2), (["actor.envs=5"], 5)])
def test_one_that_joins_sizes_itself_for_its_own_machine(rig, monkeypatch, given, copies):
    monkeypatch.setattr("apex_mesh.learner.configuration.cores", lambda: 4)
    monkeypatch.setattr("apex_mesh.actor.admission.cores", lambda: 1)
    monkeypatch.setattr("apex_mesh.common.workers.examination.find_crowding", lambda *_: None)
    settings = "env.id=support.slow:Busy", "agent.name=dqn", *given
    job = make_job(survey(Request(rig.folder / "run", None, settings, local=True), "run"))
    rig.learner_for(job).open()
    rig.send_one(actor := rig.actor(local=False))
    assert (job.config.actor.envs >= 4, actor.runner.pool.size) == (True, copies)
