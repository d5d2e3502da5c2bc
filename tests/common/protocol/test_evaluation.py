import pytest

from apex_mesh.common.protocol.evaluation import (
    claim_episode,
    claim_round,
    collect_score,
    release_episode,
    report_episode,
)
from apex_mesh.common.protocol.messages import Score


@pytest.fixture
def broker(rig):
    rig.broker.call(lambda client: client.set(rig.broker.key("evaluation:version"), "v"))
    rig.broker.call(lambda client: client.hset(rig.broker.key("actors"), "a", "alive"))
    return rig.broker


def test_each_episode_is_claimed_once_even_if_a_claim_is_repeated(broker):
    claims = [claim_episode(broker, "v", "a", copy, episodes=2) for copy in (0, 0, 1, 2)]
    assert claims == [0, 0, 1, None]
    release_episode(broker, "v", 1)
    assert claim_episode(broker, "old", "a", 2, episodes=2) is None
    assert claim_episode(broker, "v", "a", 2, episodes=2) == 1


def test_the_score_waits_for_every_episode_and_ignores_those_of_other_weights(broker):
    def report(episode, version, **more):
        report_episode(
            broker, episode, Score(version=version, returns=[episode], seconds=1, **more)
        )
        return collect_score(broker, "v", episodes=2)

    assert (
        report(0, "v", successes=[True])
        is report(0, "v", successes=[True])
        is report(1, "old")
        is None
    )
    score = report(1, "v")
    assert (sorted(score.returns), sorted(score.successes), score.seconds) == (
        [0, 1],
        [False, True],
        2,
    )


def test_a_round_is_left_to_another_once_its_actor_gives_up_or_dies(broker):
    first = claim_round(broker, "v", "a", rounds="2")
    assert [claim_round(broker, "v", actor, "2").number for actor in ("a", "dead")] == [0, 1]
    broker.call(lambda client: client.hset(broker.key("actors"), mapping={"b": 1, "c": 1}))
    assert claim_round(broker, "v", "b", "2").number == 1
    assert claim_round(broker, "v", "c", "2") is None
    first.release()
    assert claim_round(broker, "v", "c", "2").number == 0
    first.release()  # it is no longer its own
    assert claim_round(broker, "v", "a", "2") is None


def test_the_score_waits_for_every_round_unless_an_older_actor_reports_the_whole(broker):
    def play(rounds, value):
        claim = claim_round(broker, "v", "a", rounds)
        claim.report(Score(version="v", returns=[value], seconds=1))
        score = collect_score(broker, "v", episodes=1, rounds=2)
        return score and sorted(score.returns)

    assert [play("2", 5), play("2", 6), play(None, 7)] == [None, [5, 6], [7]]
