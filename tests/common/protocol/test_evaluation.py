import pytest

from apex_mesh.common.protocol.evaluation import (
    claim_episode,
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
