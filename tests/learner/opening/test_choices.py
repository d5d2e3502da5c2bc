from pathlib import Path

import numpy as np
import pytest

from apex_mesh.common.workers.examination import Findings
from apex_mesh.common.workers.measuring import EnvProfile
from apex_mesh.learner.configuration import configure, survey
from apex_mesh.learner.opening.choices import open_run
from apex_mesh.learner.options import Request
from support.parts import task_for

CHEAP, TANK = EnvProfile(1e-5, 1e-5, 1, 0, 20), "support.plants:Tank"


def opening(env, *settings):
    request = Request(Path("nowhere"), None, (f"env.id={env}", *settings))
    found = survey(request, "run", lambda env, *_: Findings(task_for(env), {}, CHEAP))
    return open_run(*configure(found), found, None)


@pytest.mark.parametrize("settings", [[], ["env.kwargs.bound=3e38"], ["env.isolate=true"]])
def test_it_finds_a_useful_constant_in_a_range_that_is_far_too_wide(settings):
    task, _, spent, _ = opening(TANK, "stop.max_steps=10_000", *settings)
    assert task.baseline.constant == pytest.approx([2], abs=0.5)
    assert 0.1 < task.baseline.spans[0] < 2
    assert spent.env_steps <= 1500


def test_it_looks_between_a_dose_that_kills_and_one_that_does_nothing():
    task, *_ = opening("support.plants:Dose", "stop.max_steps=9600")
    assert 0.02 < task.baseline.constant[0] < 0.06


@pytest.mark.parametrize("env", ["LateDose", "HighStart"])
def test_a_constant_that_only_lasts_is_a_start_where_random_play_is_fatal(env):
    task, *_ = opening(f"support.plants:{env}", "stop.max_steps=9600")
    assert task.baseline.constant[0] < 0.2


def test_a_constant_that_goes_on_is_preferred_to_one_that_quits_cheaply():
    baseline = opening("support.plants:Tripping").task.baseline
    assert baseline.constant == pytest.approx([2], abs=0.3)
    assert baseline.spans[0] < 0.6


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "support.misleading:Seasons"])
def test_where_no_constant_is_clearly_better_than_chance_it_spends_little(env):
    task, _, spent, _ = opening(env, "run.preset=vector")
    assert (task.baseline, task.interpreted) == (None, False)
    assert spent.env_steps <= 600


def test_doing_nothing_for_nothing_is_an_incumbent_but_narrows_no_exploration():
    task = opening("MountainCarContinuous-v0").task
    assert (task.baseline.constant, task.correction) == ([0], None)


@pytest.mark.parametrize(
    ("limit", "counter", "most"), [("steps=500", "env_steps", 75), ("episodes=20", "episodes", 3)]
)
def test_it_keeps_to_a_small_share_of_a_limit(limit, counter, most):
    assert 0 < getattr(opening(TANK, f"stop.max_{limit}").spent, counter) <= most


def test_a_controller_is_corrected_at_the_scale_of_its_own_actions():
    task = opening(TANK, "run.controller=support.plants:match_outflow").task
    assert (task.baseline.spans, task.observation.shape) == ([1], (2,))


@pytest.mark.parametrize("setting", ["agent.name=dpg", "run.preset=pixels"])
def test_other_agents_and_presets_only_have_to_beat_it(setting):
    task, chosen, spent, _ = opening(TANK, "run.controller=support.plants:match_outflow", setting)
    assert (task.controller, task.correction) == ("support.plants:match_outflow", None)
    assert (chosen, spent.env_steps) == ({}, 0)


@pytest.mark.parametrize(
    ("env", "settings", "gamma"),
    [
        (TANK, [], 0.95),
        (TANK, ["env.kwargs.length=160"], 0.9688),
        (TANK, ["env.kwargs.length=35_040"], None),
        (TANK, ["agent.gamma=0.9"], None),
        ("Pendulum-v1", [], 0.975),
        ("CartPole-v1", ["run.preset=vector"], None),
    ],
)
def test_the_discount_follows_the_length_of_episodes(env, settings, gamma):
    assert opening(env, *settings).settings.get("agent", {}).get("gamma") == gamma


@pytest.mark.parametrize(
    ("env", "setting", "frames"),
    [
        ("support.plants:Echo", "env.kwargs.lag=0", 1),
        ("support.plants:Echo", "env.kwargs.lag=6", 7),
        (TANK, "env.kwargs.delay=0", 1),
        (TANK, "env.kwargs.delay=5", 6),
    ],
)
def test_a_policy_gets_the_past_that_it_needs(env, setting, frames):
    rule = ["run.controller=support.plants:match_outflow"] * (env == TANK)
    task, chosen, *_ = opening(env, setting, *rule)
    assert (chosen.get("network", {}).get("frames", 1), task.shows_action) == (frames, frames > 1)
    assert (chosen.get("agent", {}).get("n_step") == 1) == (env == TANK and frames == 1)


def test_a_delay_is_found_that_shows_in_one_reading_of_many():
    chosen = opening("support.plants:Dial", "run.controller=support.plants:match_outflow").settings
    assert chosen["network"]["frames"] == 4


@pytest.mark.parametrize(("lag", "n_step"), [(30, 40), (1, None)])
def test_an_action_that_shows_late_is_judged_by_a_long_return(lag, n_step):
    settings = f"env.kwargs.lag={lag}", "run.controller=support.plants:match_outflow"
    chosen = opening("support.plants:slab", *settings).settings.get("agent", {})
    assert (chosen.get("sluggish") and chosen["n_step"]) == n_step


@pytest.mark.parametrize(("length", "recency"), [(20, 3), (5000, None)])
def test_old_steps_are_kept_in_mind_where_episodes_are_long(length, recency):
    settings = f"env.kwargs.length={length}", "run.controller=support.plants:match_outflow"
    assert opening(TANK, *settings).settings.get("replay", {}).get("recency") == recency


def test_a_set_point_is_corrected_by_a_share_of_its_range_wherever_the_rule_has_it():
    spans = opening("support.plants:set_point", "run.controller=support.plants:near_the_floor")
    assert spans.task.baseline.spans == pytest.approx([1])


@pytest.mark.parametrize(
    ("env", "clock"), [("support.plants:Timetable", 20), (TANK, 0), ("CartPole-v1", 0)]
)
def test_it_gets_a_clock_only_where_the_time_terminates_episodes(env, clock):
    assert opening(env, "run.preset=vector").task.clock == clock


def test_it_names_a_failure_and_leaves_the_traceback_to_the_actors(caplog):
    opening("support.brittle:Brittle", "env.kwargs={hows=['raise'], every=5}")
    assert "The env failed: ArithmeticError: the solver diverged" in caplog.text
    assert "Traceback" not in caplog.text


def test_a_seed_fixes_the_search():
    first, second = (opening(TANK).task.baseline for _ in range(2))
    np.testing.assert_equal(first, second)
