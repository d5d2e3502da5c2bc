from collections import Counter

import numpy as np
import pytest

from apex_mesh.actor.pacing import Pacing
from support.rig import run_with_actor


def places(length, budget, size=8, scarce=True):
    """How often each tenth of an episode is seen, and each copy's steps."""
    pacing, steps, copies = Pacing(size), np.zeros(size, int), np.arange(size)
    pacing.follow(scarce, actors=1)
    seen, made = Counter(), np.zeros(size, int)
    while made.sum() < budget:
        moving = copies[~pacing.holds(copies, steps)]
        seen.update((10 * steps[moving] // length).tolist())
        steps[moving] += 1
        made[moving] += 1
        pacing.note(moving, steps[moving] == length, steps)
        steps %= length
    return seen, made


@pytest.fixture(autouse=True)
def _short_years(monkeypatch):
    monkeypatch.setattr("apex_mesh.actor.pacing.LONG_STEPS", 20)


def test_four_years_of_steps_cover_every_season_and_all_copies_join_in_the_end():
    seen, _ = places(length=400, budget=1600)
    assert min(seen[tenth] for tenth in range(10)) >= 80
    assert places(length=400, budget=20_000)[1].min() > 1500


@pytest.mark.parametrize("options", [{"length": 20}, {"length": 400, "scarce": False}])
def test_short_episodes_and_plentiful_steps_hold_no_copy_back(options):
    assert set(places(budget=1600, **options)[1]) == {200}


@pytest.mark.parametrize("isolate", ["env.isolate=false", "env.isolate=true"])
def test_a_run_sees_an_episodes_end_and_makes_exactly_its_steps(rig, isolate):
    settings = "env.kwargs.length=300", "stop.max_steps=900", "actor.envs=4", isolate
    learner = rig.learner(*settings, "evaluation.every=10_000", env="Constant", opened=False)
    status = run_with_actor(rig, learner)
    assert (status.env_steps, status.episodes > 0) == (900, True)
