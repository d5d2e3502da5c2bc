import numpy as np
import pytest

from apex_mesh.learner.publishing.confirmation import rounds_at_once, verdict


def outcome(rng, failing, slow=False):
    """Of a CartPole that scores 500, or 100 with the probability `failing`."""
    returns, passed = [], None
    while passed is None:
        returns += np.where(rng.random(20) < failing, 100.0, 500.0).tolist()
        passed = verdict(returns, 475, 20, slow)
    return passed, len(returns)


@pytest.mark.parametrize(("failing", "least", "most"), [(0.12, 0, 0.01), (0.01, 0.95, 1)])
def test_a_true_452_is_refused_and_a_true_496_is_confirmed(failing, least, most):
    rng = np.random.default_rng(0)
    assert least <= np.mean([outcome(rng, failing)[0] for _ in range(300)]) <= most


@pytest.mark.parametrize(("slow", "episodes"), [(False, 60), (True, 20)])
def test_a_clear_case_takes_few_rounds(slow, episodes):
    rng = np.random.default_rng(0)
    assert (outcome(rng, 0, slow), outcome(rng, 1, slow)) == ((True, episodes), (False, 20))


def test_a_narrow_case_ends_too():
    assert [verdict([0.0, 2.0] * 10 * rounds, 1, 20, False) for rounds in (9, 10)] == [None, True]


@pytest.mark.parametrize(
    ("played", "slow", "actors", "rounds"),
    [(0, False, 0, 1), (0, False, 4, 4), (160, False, 4, 2), (0, False, 99, 10), (0, True, 4, 1)],
)
def test_no_more_rounds_are_played_at_once_than_could_be_needed(played, slow, actors, rounds):
    assert rounds_at_once(played, 20, slow, actors) == rounds
