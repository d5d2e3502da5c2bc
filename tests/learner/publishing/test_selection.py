import pytest

from apex_mesh.common.protocol.messages import Weights
from apex_mesh.learner.job import prepare_job
from apex_mesh.learner.options import Request
from apex_mesh.learner.publishing.selection import Selection


@pytest.fixture
def job(tmp_path):
    settings = "env.id=support.envs:Constant", "env.isolate=true", "evaluation.episodes=4"
    return prepare_job(Request(tmp_path, None, (*settings, "stop.target_return=900")), "test")


def at(steps):
    return Weights(plan="p", version="v", updates=steps, env_steps=steps, state_dict={})


def around(mean):
    return [mean - 10.0, mean + 10.0] * 4


def saved(job, selection, steps, *other_returns):
    selection.save(at(steps), other_returns)
    policy = job.folder.best_policy()
    return policy.updates, policy.mean_return, policy.score_source


def test_any_finished_episode_gives_a_score(job):
    selection = Selection(job)
    assert saved(job, selection, 10) == (10, None, "training")
    assert saved(job, selection, 20, 3.0) == (20, 3, "training")
    selection.note_training(at(25), [7.0])
    assert saved(job, selection, 30, 3.0, 7.0) == (30, 7, "training")


def test_an_early_score_does_not_keep_newer_weights_from_the_user(job):
    selection = Selection(job)
    selection.note_training(at(100), around(50))
    selection.note_evaluation(at(100), around(200))
    assert saved(job, selection, 105) == (100, 200, "selection"), "it is still up to date"
    assert saved(job, selection, 500) == (500, 50, "training"), "good episodes are slow to end"
    selection.note_training(at(600), around(45))
    assert saved(job, selection, 700) == (700, 45, "training"), "that fall is within the noise"


def test_a_clear_fall_brings_back_the_best_until_the_returns_recover(job):
    selection = Selection(job)
    for steps, mean in (100, 50), (200, 400), (300, 100):
        selection.note_training(at(steps), around(mean))
    assert saved(job, selection, 350) == (200, 400, "selection")
    selection.note_evaluation(at(150), around(450))
    assert saved(job, selection, 360) == (150, 450, "selection")
    selection.note_training(at(400), around(400))
    assert saved(job, selection, 450) == (450, 400, "training")
    selection.note_evaluation(at(380), around(20))
    assert saved(job, selection, 500) == (150, 450, "selection")
    selection.note_training(at(600), around(460))
    assert saved(job, selection, 700) == (700, 460, "training")


def test_a_fresh_poor_evaluation_does_not_replace_weights_that_trained_far_better(job):
    selection = Selection(job)
    selection.note_training(at(200), around(480))
    selection.note_evaluation(at(900), around(30))
    assert saved(job, selection, 910) == (200, 480, "selection")


def test_a_harder_level_is_no_fall(tmp_path):
    settings = "env.id=support.envs:Levelled", "env.isolate=true", "evaluation.episodes=4"
    selection = Selection(job := prepare_job(Request(tmp_path, None, settings), "test"))
    selection.note_training(at(100), around(400))
    selection.note_training(at(200), around(50))
    assert saved(job, selection, 300) == (300, 50, "training")


def test_only_a_confirmed_evaluation_reaches_the_target_and_its_weights_are_saved(job):
    selection = Selection(job)
    selection.note_training(at(100), around(1000))
    assert (selection.promising, selection.contender) == (True, None)
    selection.note_evaluation(at(100), around(950))
    assert not selection.reached_target
    selection.note_confirmation(selection.contender, around(920), passed=True)
    assert saved(job, selection, 900) == (100, 920, "evaluation")
    assert (selection.reached_target, Selection(job).reached_target) == (True, True)


def test_training_returns_do_not_overrule_held_out_scores(tmp_path):
    settings = "env.id=support.envs:Constant", "env.isolate=true", "evaluation.kwargs.pay=2"
    selection = Selection(job := prepare_job(Request(tmp_path, None, settings), "test"))
    selection.note_training(at(200), around(480) * 3)
    selection.note_evaluation(at(900), around(30))
    assert saved(job, selection, 910) == (900, 30, "selection")


def test_after_a_resume_the_saved_policy_stays_until_training_matches_it(job):
    before = Selection(job)
    before.note_evaluation(at(100), around(300))
    before.save(at(100))
    selection = Selection(job)
    assert saved(job, selection, 500) == (100, 300, "selection")
    selection.note_training(at(550), [480.0, 20.0])
    assert saved(job, selection, 560) == (100, 300, "selection")
    selection.note_training(at(600), around(100))
    assert saved(job, selection, 700) == (100, 300, "selection")
    selection.note_training(at(800), around(310))
    assert saved(job, selection, 900) == (900, 310, "training")
