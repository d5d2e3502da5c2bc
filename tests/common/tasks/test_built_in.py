import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.lookup import BUILT_IN
from apex_mesh.common.envs.make import make_copy


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", BUILT_IN)
def test_gymnasium_finds_no_fault(name):
    env = make_copy(EnvSettings(id=name))
    check_env(env.unwrapped)
    assert env.reset(seed=0)[0] in env.observation_space


def dive(actions, seed, **kwargs):
    env = make_copy(EnvSettings(id="apex/DeepSea-v0", kwargs={"size": len(actions), **kwargs}))
    assert np.flatnonzero(env.reset(seed=seed)[0]).tolist() == [0]
    steps = [env.step(action) for action in actions]
    assert [step[2] for step in steps] == [False] * (len(actions) - 1) + [True]
    return sum(step[1] for step in steps)


def test_one_dive_of_all_pays_and_it_depends_on_the_mapping_seed_alone():
    def winner(seed, **kwargs):
        returns = {a: dive(a, seed, **kwargs) for a in itertools.product((0, 1), repeat=6)}
        *others, best = sorted(returns.values())
        assert (best, max(others)) == (pytest.approx(0.99), 0)
        return max(returns, key=returns.get)

    assert winner(0) == winner(1) != winner(0, mapping_seed=1)


def test_a_sea_of_no_size_is_refused():
    with pytest.raises(ConfigError, match="size must"):
        dive([], 0)


def test_swing_up_moves_as_gymnasiums_cart_pole_does():
    env, reference = (
        make_copy(EnvSettings(id="apex/CartPoleSwingUp-v0")),
        gym.make("CartPole-v1").unwrapped,
    )
    assert env.reset(seed=0)[0][3] < -0.99
    reference.reset()
    reference.tau, reference.state = 0.01, np.array(env.unwrapped.state)
    for action in np.random.default_rng(0).integers(2, size=300):
        reference.steps_beyond_terminated = None
        reference.step(int(action))
        assert env.step(2 * action)[1] == pytest.approx(-0.1)
    np.testing.assert_allclose(env.unwrapped.state, reference.state, atol=1e-6)


@pytest.mark.parametrize(
    ("state", "reward", "over"),
    [
        ([0, 0, 1.0, 0], 1, False),
        ([0, 0, 1.1, 0], 0, False),
        ([0, 0, 0, 1.1], 0, False),
        ([1.1, 0, 0, 0], 0, False),
        ([3.1, 0, 0, 0], 0, True),
    ],
)
def test_swing_up_pays_for_a_slow_upright_pole_near_the_middle(state, reward, over):
    env = make_copy(EnvSettings(id="apex/CartPoleSwingUp-v0"))
    env.reset(seed=0)
    env.unwrapped.state = state
    assert env.step(1)[1:3] == (reward, over)


def test_swing_up_lasts_ten_seconds():
    env = make_copy(EnvSettings(id="apex/CartPoleSwingUp-v0"))
    env.reset(seed=0)
    assert [env.step(1)[2] for _ in range(1000)] == [False] * 999 + [True]
