from types import SimpleNamespace

import pytest

from apex_mesh.common.base.settings import EvaluationSettings
from apex_mesh.common.protocol.messages import Score
from apex_mesh.learner.publishing.evaluations import first_is_affordable
from support.parts import wait_until


@pytest.mark.parametrize(
    ("episodes", "train_seconds", "share", "affordable"),
    [
        (100, 1, 0.2, True),  # 20 episodes of 200 steps take 4 s
        (0, 1, 0.2, False),  # none has ended, so each may take all its 10,000 steps: 200 s
        (0, 940, 0.2, False),
        (0, 960, 0.2, True),
        (0, 1, 1, True),
    ],
)
def test_a_long_first_evaluation_waits_for_its_share(episodes, train_seconds, share, affordable):
    actor = SimpleNamespace(steps_per_second=500, waiting=0.5)
    status = SimpleNamespace(
        env_steps=20_000, episodes=episodes, train_seconds=train_seconds, fleet=[actor]
    )
    assert first_is_affordable(status, EvaluationSettings(share=share)) == affordable


def test_the_share_is_of_all_the_actors_time(rig, monkeypatch):
    learner, now = rig.learner("evaluation.share=0.2"), 0
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("apex_mesh.learner.publishing.evaluations.time", clock)
    publisher, evaluations = learner.publisher, learner.publisher.evaluations
    evaluations.open(publisher.weights(publisher.copy(learner.counters)))
    score = Score(version=evaluations.open_version, returns=[0, 0], seconds=10)
    learner.lease.write({"evaluation:score": score.encode()})
    wait_until(evaluations.collect)
    fewest_actors = []
    for now in 10, 26, 49, 50:  # noqa: B007
        fleets = (SimpleNamespace(fleet=[None] * actors) for actors in range(1, 9))
        fewest_actors.append(len(next(filter(evaluations.is_affordable, fleets)).fleet))
    assert fewest_actors == [5, 2, 2, 1]
