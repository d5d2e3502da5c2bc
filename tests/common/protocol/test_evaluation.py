import pytest

from apex_mesh.common.protocol.evaluation import claim_seeds, collect_episodes, report_episodes
from apex_mesh.common.protocol.messages import Episode, EvaluationJob
from apex_mesh.common.protocol.wire import BadMessage

FIRST = 2**30
JOB = EvaluationJob(
    plan="p", version="v", updates=0, state_dict={}, seed=FIRST, episodes=3, cut_at=9
)
OLD = JOB.model_copy(update={"version": "old"})


@pytest.fixture
def broker(rig):
    rig.broker.call(lambda client: client.set(rig.broker.key("evaluation:version"), "v"))
    rig.broker.call(lambda client: client.hset(rig.broker.key("actors"), mapping={"a": 1, "b": 1}))
    return rig.broker


def report(broker, job, *numbers):
    report_episodes(broker, job, [Episode(seed=FIRST + n, total=n, steps=1) for n in numbers])
    return [episode.total for episode in collect_episodes(broker, JOB)]


def test_each_seed_is_claimed_once(broker):
    assert claim_seeds(broker, OLD, "a", 2) == []
    claims = [claim_seeds(broker, JOB, actor, 2) for actor in "aba"]
    assert claims == [[FIRST, FIRST + 1], [FIRST + 2], []]


def test_a_claim_whose_reply_was_lost_gives_the_same_seeds_again(broker, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda _: "same")
    assert claim_seeds(broker, JOB, "a", 2) == claim_seeds(broker, JOB, "a", 2) != []


def test_what_a_dead_actor_has_not_played_is_left_to_another(broker):
    assert len(claim_seeds(broker, JOB, "dead", 3)) == 3
    report(broker, JOB, 1)
    assert claim_seeds(broker, JOB, "a", 3) == [FIRST, FIRST + 2]


def test_the_learner_waits_for_every_episode_and_ignores_those_of_other_jobs(broker):
    assert report(broker, JOB, 2, 0) == report(broker, JOB, 0) == report(broker, OLD, 1) == []
    assert report(broker, JOB, 1) == [0, 1, 2]


def test_episodes_of_other_seeds_are_refused(broker):
    with pytest.raises(BadMessage, match="other seeds"):
        report(broker, JOB, 0, 1, 7)
