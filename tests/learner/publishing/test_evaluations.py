from types import SimpleNamespace

import pytest

from apex_mesh.common.base.settings import EvaluationSettings
from apex_mesh.learner.publishing.evaluations import first_is_affordable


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
