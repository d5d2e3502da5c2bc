import re
import shlex
from dataclasses import replace

import gymnasium as gym
import pytest

from apex_mesh.cli.evaluate import evaluate
from apex_mesh.cli.export.command import export_policy
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.lookup import find_env
from apex_mesh.common.policy import Policy, load_policy
from apex_mesh.common.runs.spec import make_spec, trusted_config
from support.parts import make_agent, play
from support.rig import run_with_actor

LIMIT = '{id="gymnasium.wrappers:TimeLimit", kwargs={max_episode_steps=3}}'
CLIP = '{id="gymnasium.wrappers:ClipReward", kwargs={max_reward=2}}'
REPEAT = '{id="gymnasium.wrappers:MaxAndSkipObservation", kwargs={skip=5}}'
MASKED = "support.shapes:MaskedWalk"


@pytest.mark.parametrize(("wrappers", "total"), [([CLIP, REPEAT], 5), ([REPEAT, CLIP], 2)])
def test_wrappers_are_applied_innermost_first(wrappers, total):
    assert play(make_agent("Constant", f"env.wrappers=[{','.join(wrappers)}]"), 1).returns == [
        total
    ]


def test_a_native_vector_env_does_not_bypass_them():
    wrappers = f'env.wrappers=["gymnasium.wrappers:FlattenObservation", {LIMIT}]'
    assert play(make_agent("CartPole-v1", wrappers), 2).steps == [3, 3]


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        ('["gymnasium.wrappers:TimeLimit"]', "TimeLimit failed with.*max_episode_steps"),
        ('["gymnasium.wrappers:Timelimit"]', "Did you mean 'TimeLimit'"),
        ('["TimeLimit"]', "named as module:name"),
        ('"gymnasium.wrappers:TimeLimit"', r'a list, such as \["module:Class"\]'),
        ("[3]", "Bad value 3 for env.wrappers.0"),
        ('[{id="a:B", kwarg={}}]', "Unknown setting 'env.wrappers.0.kwarg'"),
    ],
)
def test_a_faulty_wrapper_is_named(wrappers, message):
    with pytest.raises(ConfigError, match=message):
        make_agent("Constant", f"env.wrappers={wrappers}")


def test_an_actor_imports_no_wrapper_on_rediss_word():
    spec = make_spec(make_agent("CartPole-v1", f"env.wrappers=[{LIMIT}]"), {})
    with pytest.raises(ConfigError, match=r"--import gymnasium\.wrappers"):
        trusted_config(spec, ())


def test_text_is_refused_with_an_option_that_drops_it():
    with pytest.raises(ConfigError, match="part 'mission' is a Text") as refusal:
        make_agent("support.shapes:Talkative")
    (setting,) = shlex.split(re.search("--set (.*)", refusal.value.message)[1])
    assert play(make_agent("support.shapes:Talkative", setting), 1).returns == [5]


def test_an_id_without_a_version_is_the_latest_as_in_gymnasium():
    assert find_env("gymnasium.envs:CartPole") == gym.spec("CartPole-v1")


@pytest.mark.parametrize("isolate", [False, True])
def test_action_masks_of_the_env_are_heeded_under_a_wrapper(rig, isolate):
    settings = f"env.wrappers=[{LIMIT}]", f"env.isolate={isolate}", "stop.max_updates=40"
    status = run_with_actor(rig, rig.learner(*settings, env=MASKED, opened=False))
    assert (status.state, evaluate(rig.folder / "run", 3)["mean_steps"]) == ("finished", 3)
    assert "action_mask bool[3]" in export_policy(rig.folder / "run", rig.folder / "p.pt2", {})


def test_a_loaded_policy_takes_the_mask_and_says_when_it_is_left_out():
    policy = Policy(make_agent(MASKED))
    observation, _ = (env := policy.make_env()).reset()
    assert (env.action_masks(), env.turn) == ([True, True, False], 0)
    for action, mask in enumerate([[1, 0, 0], [0, 1, 0], [0, 0, 1]], start=1):
        assert policy.act(observation, action_masks=mask) == action
    with pytest.warns(UserWarning, match="trained with action masks and got none"):
        policy.act(observation)


def test_a_run_from_before_masks_were_read_acts_and_resumes_without_them(rig, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.delattr("support.shapes.MaskedWalk.action_masks")
        old = rig.learner(env=MASKED)
        old.save()
        old.lease.release({})
    assert rig.learner(env=MASKED).agent.task == replace(old.agent.task, masked=False)
    policy = load_policy(rig.folder / "run", env_kwargs={"nested": False})
    with pytest.raises(ConfigError, match="trained without action masks"):
        policy.act(policy.make_env().reset()[0], action_masks=[1, 0, 0])
