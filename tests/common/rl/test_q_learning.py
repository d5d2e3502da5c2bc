import numpy as np
import pytest

from apex_mesh.common.rl.agent import Context
from apex_mesh.common.rl.q_learning import epsilon_greedy


@pytest.mark.parametrize("epsilon", [0.0, 0.3, 1.0])
def test_exploration_is_uniform_over_the_legal_actions(epsilon):
    envs = 30_000
    q, legal = np.tile([1, 5, 1e6, 2], (envs, 1)), np.tile([True, True, False, True], (envs, 1))
    actions = epsilon_greedy(q, legal, Context(np.random.default_rng(0), np.full(envs, epsilon)))
    shares = np.bincount(actions, minlength=4) / envs
    assert shares[2] == 0
    np.testing.assert_allclose(
        shares, [epsilon / 3, 1 - 2 * epsilon / 3, 0, epsilon / 3], atol=0.01
    )
