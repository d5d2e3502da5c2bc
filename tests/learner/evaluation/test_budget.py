from dataclasses import replace
from types import SimpleNamespace

import pytest

from apex_mesh.learner.evaluation.budget import UNENDED_CUT, Budget
from support.parts import make_agent
from support.simulated import Simulated, episodes


def status_with(actor, ended=10, ratio=None, steps=1000):
    figures = {"env_steps": steps, "train_return": None, "samples_per_insert": ratio}
    return SimpleNamespace(fleet=[actor], episodes=ended, actors_waiting=actor.waiting, **figures)


def budget_for(*settings, ended=10, ratio=None):
    """Four copies of 10 ms a step, and episodes of 100 steps if any has `ended`."""
    agent = make_agent("Constant", "env.isolate=true", "evaluation.episodes=8", *settings)
    budget = Budget(SimpleNamespace(config=agent.config, agent=agent), 0)
    actor = SimpleNamespace(exploration=[0] * 4, steps_per_second=200, waiting=0.5)
    budget.follow(status_with(actor, ended, ratio))
    return budget


FALLS = "replay.samples_per_insert=16", "replay.min_samples_per_insert=1"


@pytest.mark.parametrize(
    ("settings", "ratio", "due"),
    [
        ((), None, 60),
        (("env.isolate=false", "evaluation.envs=20"), None, 30),
        (FALLS, 16, 60),
        (FALLS, 12, 24),
        (FALLS, 1, 12),
        ((*FALLS, "stop.max_steps=5000"), 12, 60),
    ],
)
def test_an_evaluation_waits_until_its_share_of_the_time_pays_for_it(settings, ratio, due):
    """Three rounds take 6 s of four copies' time, or 3 s of an actor that plays all at once."""
    budget = budget_for("evaluation.share=0.1", *settings, ratio=ratio)
    budget.pay(episodes(*[0] * 8, steps=100, seconds=1), of_a_policy=True)
    for seconds, affordable in (due - 1, False), (due + 1, True):
        budget.earn(seconds)
        assert bool(budget.while_training(2, overdue=False)) == affordable
    assert budget.while_training(100, overdue=True)


@pytest.mark.parametrize(
    ("settings", "waiting", "has_idle_cores", "due"),
    [
        (["stop.target_return=1"], 0.9, True, 12),
        (["stop.target_return=1"], 0.9, False, 60),
        (["stop.target_return=1"], 0.1, True, 60),
        ([], 0.9, True, 60),
    ],
)
def test_spare_time_is_used_to_look_for_the_target(settings, waiting, has_idle_cores, due):
    budget = budget_for("evaluation.share=0.1", *settings)
    pace = {"steps_per_second": 400 * (1 - waiting), "waiting": waiting}
    actor = SimpleNamespace(exploration=[0] * 4, has_idle_cores=has_idle_cores, **pace)
    budget.follow(status_with(actor))
    budget.pay(episodes(*[0] * 8, steps=100, seconds=1), of_a_policy=True)
    for seconds, affordable in (due - 1, False), (due + 1, True):
        budget.earn(seconds)
        assert bool(budget.while_training(2, overdue=False)) == affordable


@pytest.mark.parametrize(("tries", "due"), [(0, 12), (1, 24), (4, 60), (50, 60)])
def test_the_first_tries_to_beat_a_baseline_come_sooner(tries, due):
    budget = budget_for("evaluation.share=0.1")
    budget.pay(episodes(*[0] * 8, steps=100, seconds=1), of_a_policy=True)
    for seconds, affordable in (due - 1, False), (due + 1, True):
        budget.earn(seconds, tries)
        assert bool(budget.while_training(2, overdue=False)) == affordable


@pytest.mark.parametrize(("seconds", "cut_at"), [(3, None), (10, 400), (10**9, 200_000)])
def test_the_last_episodes_get_the_steps_that_the_time_allows(seconds, cut_at):
    plan = budget_for().within(seconds, players=1)
    assert (plan and plan.cut_at) == pytest.approx(cut_at, abs=1)


@pytest.mark.parametrize(("seconds", "count"), [(1, 8), (30, 58), (1000, 1000)])
def test_more_whole_episodes_are_planned_as_far_as_they_fit(seconds, count):
    budget = budget_for()
    plan = budget.enlarged(budget.within(100, players=1), 1000, seconds, players=1)
    assert (plan.episodes, plan.cut_at >= 150) == (count, True)


def test_no_more_are_planned_before_any_report_has_told_what_a_step_costs():
    agent = make_agent("Constant", "evaluation.episodes=8")
    budget = Budget(SimpleNamespace(config=agent.config, agent=agent), 0)
    budget.follow(status_with(SimpleNamespace(exploration=[0], steps_per_second=0, waiting=0)))
    assert budget.enlarged(budget.within(30, players=1), 1000, 1, players=1).episodes == 8


def test_episodes_that_end_before_the_first_report_were_played_side_by_side_too():
    agent = make_agent("Constant", "evaluation.episodes=20", "evaluation.share=0.2")
    budget = Budget(SimpleNamespace(config=agent.config, agent=agent), 0)
    budget.pay(episodes(*[0] * 20, steps=100, seconds=0.1), of_a_policy=True)
    budget.earn(1.1)
    assert budget.while_training(1, overdue=False)


def test_a_slow_start_is_forgiven_even_if_it_comes_before_the_first_report():
    agent = make_agent("Constant", "env.isolate=true", "evaluation.episodes=4")
    budget = Budget(SimpleNamespace(config=agent.config, agent=agent), 0)
    budget.pay(episodes(0, steps=100, seconds=500), of_a_policy=True)
    actor = SimpleNamespace(exploration=[0] * 4, steps_per_second=400, waiting=0)
    budget.follow(status_with(actor))
    assert budget.episode_seconds == pytest.approx(100 * 4 * 0.01)


def test_the_time_to_make_the_envs_does_not_put_off_the_second_evaluation():
    budget = budget_for("evaluation.share=0.1")
    budget.pay(episodes(*[0] * 8, steps=100, seconds=51, reset_seconds=50), of_a_policy=True)
    actor = SimpleNamespace(exploration=[0] * 4, steps_per_second=400, waiting=0)
    budget.follow(status_with(actor))
    budget.earn(61)
    assert budget.while_training(2, overdue=False)


def test_no_time_is_planned_for_steps_past_the_time_limit():
    budget = budget_for()
    assert budget.seconds_for(1, 4) == pytest.approx(1.25 * 1.5)
    budget._task = replace(budget._task, time_limit=100)
    assert budget.seconds_for(1, 4) == pytest.approx(1.25)


def test_time_is_planned_for_episodes_as_long_as_the_latest():
    budget = budget_for(ended=100)
    actor = SimpleNamespace(exploration=[0] * 4, steps_per_second=400, waiting=0)
    for more in range(1, 13):
        budget.follow(status_with(actor, 100 + more, steps=1000 + 500 * more))
    assert budget.episode_seconds == pytest.approx(500 * 0.01)


def test_a_policy_that_outlasts_its_training_episodes_can_still_unseat_the_baseline():
    def draw(updates, seeds):
        ending = "cut" if run.requests[-1].cut_at < 500 else "whole"
        return [{"total": -1 if updates else -90, "ending": ending}] * len(seeds)

    run, budget = Simulated(draw, baseline=True), budget_for()
    budget._task = replace(budget._task, time_limit=500)
    run.selection._budget = budget
    assert run.conclude(7, seconds=10).weights.updates == 7


def test_where_no_episode_has_ended_a_few_are_played_as_far_as_they_get():
    budget = budget_for("evaluation.share=1", ended=0)
    assert budget.while_training(1, False).cut_at == UNENDED_CUT
    assert budget.within(1000, 1) == pytest.approx((4, 80_000), abs=1)


def test_copies_that_a_limit_has_stopped_do_not_make_the_env_look_slow():
    budget = budget_for()
    for speed in 200, 200, 1:
        actor = SimpleNamespace(exploration=[0] * 4, steps_per_second=speed, waiting=0.5)
        budget.follow(status_with(actor))
    assert budget.episode_seconds == pytest.approx(1)
