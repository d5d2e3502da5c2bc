import pytest

from apex_mesh.common.envs.batch import make_batch
from apex_mesh.common.episodes import play_episodes
from support.parts import make_agent


def play(agent, envs, episodes, seed=0):
    return play_episodes(agent, make_batch(agent.config.env, agent.task, envs), episodes, seed)


@pytest.mark.parametrize("envs", [1, 3, 4, 8])
def test_short_episodes_are_not_favoured(envs):
    assert play(make_agent("ShortOrLong"), envs, episodes=4) == [10, 1000, 10, 1000]


def test_an_endless_episode_is_cut_off():
    agent = make_agent("Constant", "env.kwargs.length=-1", "evaluation.max_steps=25")
    assert play(agent, envs=2, episodes=2) == [25, 25]


def test_a_seed_fixes_the_episodes():
    agent = make_agent("CartPole-v1")
    assert play(agent, 5, 20, seed=1) == play(agent, 5, 20, seed=1) != play(agent, 5, 20, seed=99)
