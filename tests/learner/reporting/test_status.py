import pytest

from apex_mesh.common.base.settings import StopSettings
from apex_mesh.common.protocol.status import Counters
from apex_mesh.learner.reporting.status import find_bottleneck, seconds_left


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ((0, True, 1, 0), "no-actors"),
        ((1, False, 1, 0), "warm-up"),
        ((1, True, 0.7, 0.0), "actors"),
        ((8, True, 0.0, 0.7), "learner"),
        ((2, True, 0.1, 0.1), "balanced"),
    ],
)
def test_the_bottleneck_is_the_side_that_is_waited_for(figures, verdict):
    assert find_bottleneck(*figures) == verdict


@pytest.mark.parametrize(
    ("limits", "left"),
    [
        ({}, None),
        ({"max_seconds": 100, "max_steps": 1500}, 10),
        ({"max_episodes": 30}, 40),
        ({"max_updates": 9}, None),
    ],
)
def test_the_time_left_is_that_to_the_nearest_limit(limits, left):
    counters = Counters(train_seconds=20, env_steps=1000, episodes=10)
    assert seconds_left(StopSettings(**limits), counters, 50, updates_per_second=0) == left
