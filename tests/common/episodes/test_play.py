import pytest

from apex_mesh import Policy
from support.oracles import plain_returns
from support.parts import make_agent, play


@pytest.mark.parametrize("envs", [1, 3, 4, 8])
def test_short_episodes_are_not_favoured(envs):
    assert play(make_agent("ShortOrLong"), 4, envs)[:3] == (
        [10, 1000] * 2,
        [10, 1000] * 2,
        [None] * 4,
    )


def test_an_endless_episode_is_cut_off():
    agent = make_agent("Constant", "env.kwargs.length=-1", "evaluation.max_steps=25")
    assert play(agent, envs=2, episodes=2).returns == [25, 25]


def test_a_seed_fixes_the_episodes():
    agent = make_agent("CartPole-v1")
    assert play(agent, 20, seed=1) == play(agent, 20, seed=1) != play(agent, 20, seed=99)


def test_success_is_what_the_env_says_at_an_episodes_end():
    agent = make_agent("ShortOrLong", "env.kwargs.succeeds=true", "evaluation.max_steps=25")
    assert play(agent, episodes=3, envs=1)[:3] == ([10, 25, 10], [10, 25, 10], [True, None, True])


@pytest.mark.parametrize(
    ("isolate", "envs"), [(False, 1), (False, 7), (True, 3)], ids=["one", "batch", "workers"]
)
def test_the_episodes_are_those_of_a_plain_loop_however_they_are_stepped(isolate, envs):
    agent = make_agent("CartPole-v1", f"env.isolate={isolate}")
    assert play(agent, 9, envs, seed=4).returns == plain_returns(Policy(agent), range(4, 13))


def test_an_episode_that_fails_twice_is_kept_as_a_failure():
    played = play(make_agent("support.brittle:FailsBySeed"), 4, envs=4)
    assert played.endings == ["whole", "whole", "failed", "whole"]
    assert played.steps == [10, 10, 0, 10]
