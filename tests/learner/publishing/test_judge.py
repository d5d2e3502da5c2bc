"""The order and purpose of evaluations, with the test in the place of the actor that plays them."""

import numpy as np
import pytest

from apex_mesh.common.protocol.messages import Pinned, Score
from apex_mesh.common.runs.folder import RunFolder
from support.commands import read_summary
from support.parts import wait_until
from support.rig import run_with_actor

LOTTERY = "support.scored:Lottery"
EAGER = "evaluation.every=1", "evaluation.share=1", "learner.publish_every=1"


def answer(rig, learner, mean):
    """Score the next evaluation. Returns its weights, and whether it wanted fresh seeds."""
    publisher = learner.publisher
    if not publisher.evaluations.open_version:
        learner.counters.updates += 1
        publisher.offer()
        publisher.step(None)
    pinned = Pinned.decode(rig.broker.get("evaluation"))
    score = Score(version=pinned.version, returns=[mean - 0.01, mean + 0.01], seconds=0)
    learner.lease.write({"evaluation:score": score.encode()})
    wait_until(lambda: publisher.step(None))
    return pinned.updates, pinned.fresh


def best(rig):
    policy = RunFolder(rig.folder / "run").best_policy()
    return policy.updates, policy.mean_return and round(policy.mean_return, 6), policy.score_source


def test_a_lucky_score_does_not_reach_the_target_nor_block_later_weights(rig):
    learner = rig.learner(*EAGER, "stop.target_return=10")
    assert [answer(rig, learner, mean) for mean in (50, 11, 2)] == [(1, False), *[(1, True)] * 2]
    assert not learner.finished()
    assert [answer(rig, learner, mean) for mean in (11, 12, 12)] == [(4, False), *[(4, True)] * 2]
    assert not learner.finished()
    answer(rig, learner, 15)
    assert (learner.finished(), best(rig)) == (True, (4, 13, "evaluation"))


def test_each_actor_plays_its_own_round_of_a_confirmation(rig):
    settings = *EAGER, "stop.target_return=-10", "evaluation.seed=1"
    learner, actors = rig.learner(*settings, env=LOTTERY), [rig.actor() for _ in range(3)]
    for actor in actors:
        actor.step()
    answer(rig, learner, 0)
    learner.reporter.look_at_fleet()
    status = learner.reporter.status("running")
    learner.publisher.step(status)
    assert rig.broker.signals().rounds == "3"
    for actor in actors:
        actor.runner.rollout.evaluate(rig.broker.signals(), lambda: None)
    scores = rig.broker.call(
        lambda client: client.hvals(rig.broker.key("evaluation:rounds:scores"))
    )
    returns = {value for score in scores for value in Score.decode(score).returns}
    wait_until(lambda: learner.publisher.step(status))
    assert (len(returns), learner.finished()) == (6, True)
    assert best(rig)[1] == pytest.approx(np.mean(list(returns)), abs=1e-6)


def test_weights_that_stay_the_best_are_tested_and_the_test_decides_nothing(rig):
    learner = rig.learner(*EAGER)
    for mean in 9, 1, 1:
        answer(rig, learner, mean)
    assert best(rig) == (1, 9, "selection")
    assert answer(rig, learner, 3) == (1, True)
    answer(rig, learner, 5)
    assert best(rig) == (1, 3, "evaluation")


@pytest.mark.parametrize("change", ["evaluation.kwargs.pay=2", "evaluation.max_steps=3"])
def test_under_other_evaluation_settings_the_old_best_is_scored_again(rig, change):
    first = rig.learner(*EAGER, env="Constant")
    answer(rig, first, 9)
    first.save()
    first.lease.release({})
    second = rig.learner(change, env="Constant")
    second.publisher.save_policy()
    assert answer(rig, second, 2) == (1, False)
    assert best(rig) == (1, 2, "selection")
    answer(rig, second, 4)
    assert best(rig) == (3, 4, "selection")


@pytest.mark.parametrize("isolate", [False, True])
def test_a_finished_run_has_fresh_scores_for_its_best_and_its_final_weights(rig, isolate):
    settings = "stop.max_updates=60", "evaluation.every=5", "evaluation.episodes=6"
    learner = rig.learner(*settings, f"env.isolate={isolate}", env=LOTTERY, opened=False)
    status, folder = run_with_actor(rig, learner), RunFolder(rig.folder / "run")
    low, high = status.best_interval
    assert (status.score_source, low < status.best_return < high) == ("evaluation", True)
    assert folder.best_policy().mean_return == status.best_return
    final = folder.policy("final")
    assert (final.updates, final.mean_return) == (60, status.final_return)
    assert np.isfinite(read_summary(folder.path)["final_return"])


@pytest.mark.parametrize("isolate", [False, True])
def test_evaluations_play_the_held_out_env_and_training_does_not(rig, isolate):
    settings = "stop.max_updates=30", "evaluation.every=5", "evaluation.kwargs.pay=3"
    learner = rig.learner(*settings, f"env.isolate={isolate}", env="Constant", opened=False)
    status = run_with_actor(rig, learner)
    assert (status.train_return, status.best_return) == (5, 15)


@pytest.mark.parametrize("isolate", [False, True])
def test_the_controller_plays_the_very_episodes_of_the_evaluations(rig, isolate):
    settings = *EAGER, "run.controller=support.scored:always_one", f"env.isolate={isolate}"
    learner, actor = rig.learner(*settings, env=LOTTERY), rig.actor()
    judge = learner.publisher.judge
    rig.train(learner, actor, until=lambda: judge.latest)
    assert sorted(judge.controller.returns) == sorted(judge.latest.returns)
    assert len(set(judge.latest.returns)) == 2
    assert learner.reporter.status("running").controller_return == np.mean(judge.latest.returns)


def test_a_finished_run_is_scored_again_on_other_cases_and_keeps_its_weights(rig):
    def run(pay):
        settings = "stop.max_updates=60", "env.isolate=true", f"evaluation.kwargs.pay={pay}"
        status = run_with_actor(rig, rig.learner(*settings, env="Constant", opened=False))
        return status, RunFolder(rig.folder / "run").policy("final").state_dict

    (_, before), (status, after) = run(2), run(3)
    assert (status.updates, status.best_return, status.final_return) == (60, 15, 15)
    np.testing.assert_equal(after, before)
