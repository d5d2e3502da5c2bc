import pytest

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import CurriculumSettings
from apex_mesh.common.envs.curriculum import CurriculumTracker, checked_levels, frontier, unlocked
from apex_mesh.common.protocol.messages import Experience
from support.envs import Levelled
from support.parts import collect, make_agent, play

LEVELS = Levelled.metadata["levels"]
QUICK = "curriculum.episodes=10", "agent.gamma=0", "optimizer.learning_rate=0.02"


@pytest.mark.parametrize(
    ("passed", "open_levels", "newest"),
    [
        ((), ["a"], ["a"]),
        (("a",), ["a", "b", "never"], ["b", "never"]),
        (("a", "b", "c", "gone"), ["a", "b", "never", "c"], ["never", "c"]),
    ],
)
def test_passing_a_level_unlocks_the_next(passed, open_levels, newest):
    assert (unlocked(LEVELS, passed), frontier(LEVELS, passed)) == (open_levels, newest)


def test_a_level_is_passed_by_a_full_window_of_its_latest_episodes():
    tracker = CurriculumTracker(LEVELS, CurriculumSettings(episodes=10, success=0.9))
    locked = {"b": [True] * 20, "unknown": [True] * 20}
    assert tracker.newly_passed({"a": [True] * 9} | locked, ()) == ()
    assert tracker.newly_passed({"a": [False] * 2 + [True] * 8}, ()) == ()
    assert tracker.newly_passed({"a": [True]}, ()) == ("a",)
    assert tracker.newly_passed({"a": [True], "b": [True]}, ("a",)) == ()


@pytest.mark.parametrize(
    ("declared", "message"), [(["a"], "must map each level"), ({"a": ["z"]}, "unlocks 'z'")]
)
def test_levels_that_make_no_sense_are_explained(declared, message):
    with pytest.raises(ConfigError, match=message):
        checked_levels(declared)


@pytest.mark.parametrize("envs", [1, 4])
def test_it_advances_with_a_single_actor_and_survives_a_resume(rig, envs):
    settings = *QUICK, f"actor.envs={envs}"
    learner, actor = rig.learner(*settings, env="Levelled"), rig.actor()
    rig.train(learner, actor, until=lambda: "c" in learner.counters.passed_levels)
    learner.save()
    learner.lease.release({"experience": ""})

    resumed = rig.learner(*settings, env="Levelled")
    assert resumed.counters.passed_levels == ("a", "b", "c")
    newcomer = rig.actor()
    for _ in range(12):
        rig.send_one(newcomer)
        (blob,) = rig.broker.pop(1, 1)
        if 3 in Experience.decode(blob).rows["obs"]:
            return
    raise AssertionError("the new actor never played the last level")


def test_only_the_calmer_half_of_the_envs_counts():
    (message,) = collect(make_agent("Levelled", "actor.envs=6", "actor.segment=9"), 1)
    assert (len(message.successes), len(message.results["a"])) == (6 * 6, 3 * 6)


def test_evaluation_and_a_run_without_curriculum_play_the_full_task():
    agent = make_agent("Levelled", "curriculum.enabled=false")
    assert (collect(agent, 1)[0].rows["obs"] == -1).all()
    agent, seen = make_agent("Levelled"), []
    agent.policy.register_forward_hook(lambda _, inputs, q: seen.extend(inputs[0].flatten()))
    play(agent, episodes=5)
    assert seen == [-1] * 5
