from itertools import product

import numpy as np
import pytest
from gymnasium import spaces

from apex_mesh.common.spaces.baseline import Baseline
from apex_mesh.common.spaces.task import TaskSpec
from support.controls import Plant


def corrected(space, spans=(), **rest):
    return TaskSpec(spaces.Discrete(2), space, baseline=Baseline(spans=list(spans)), **rest)


def test_values_stand_for_any_action_exactly():
    values = corrected(space := Plant.action_space, [1] * 3).values
    space.seed(0)
    for action in (space.sample() for _ in range(20)):
        assert values.action(values.of(action)) in space
        np.testing.assert_equal(values.action(values.of(action)), action)


@pytest.mark.parametrize("base", [0, 0.02, 30])
def test_a_correction_is_fine_near_the_baseline_and_reaches_both_bounds(base):
    correction = corrected(spaces.Box(0, 30, (1,)), [0.01]).correction

    def moved(entry):
        return correction.apply(np.array([base], float), np.float32([entry]))[0]

    assert moved(0) == base
    assert [moved(-1), moved(1)] == pytest.approx([0, 30])
    assert moved(np.arcsinh(1) / correction.reach[0]) == pytest.approx(min(30, base + 0.01))


@pytest.mark.parametrize("as_vector", [False, True])
def test_choice_0_follows_and_every_other_action_stays_possible(as_vector):
    task = corrected(spaces.MultiDiscrete([3, 2], start=[1, 0]), as_vector=as_vector)
    every = list(product(range(3), range(2)))
    rows = [task.actions.from_env(np.add(choices, [1, 0])) for choices in every]
    flags = np.array([True, False, True, False, True])
    for base in map(np.float64, every):
        taken = [task.correction.apply(base, row) for row in rows]
        assert (list(taken[0]), sorted(map(tuple, taken))) == (list(base), every)
        allowed = task.correction.mask(base, flags)
        for choices, values in zip(every, taken, strict=True):
            own = task.values.places(np.float64(choices))
            assert allowed[own].all() == flags[task.values.places(values)].all()


def test_the_prior_mostly_follows_however_many_parts_there_are():
    task = corrected(spaces.MultiDiscrete([4] * 50))
    probs = np.exp(task.correction.prior).reshape(50, 4)
    assert probs.sum(1) == pytest.approx(1)
    assert 0.7 < probs[:, 0].prod() < 0.8
