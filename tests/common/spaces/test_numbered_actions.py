from itertools import product

import numpy as np
import pytest
from gymnasium import spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.spaces.numbered_actions import NumberedActions
from support.parts import make_agent, play, train


@pytest.mark.parametrize("seed", range(5))
def test_the_legal_combinations_are_those_whose_every_part_is_legal(seed):
    rng = np.random.default_rng(seed)
    sizes, starts = rng.integers(1, 5, 3), rng.integers(-3, 3, 3)
    masks = [rng.random(size) < 0.7 for size in sizes]
    actions = NumberedActions(spaces.MultiDiscrete(sizes, start=starts))
    allowed = [np.flatnonzero(mask) + start for mask, start in zip(masks, starts, strict=True)]
    for form in tuple(masks), np.concatenate(masks):
        legal = actions.for_envs(np.flatnonzero(actions.legal(form)))
        assert list(map(tuple, legal)) == list(product(*allowed))


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(ConfigError, match=r"shape \(1,\), not \(3,\)"):
        NumberedActions(spaces.Discrete(3)).legal([1])


def test_masked_actions_in_parts_are_learned():
    agent = make_agent("support.awkward:Parts", "optimizer.learning_rate=0.01")
    train(agent, 100)
    assert play(agent, episodes=30).returns == [1] * 30


def test_gymnasiums_own_mask_for_a_table_of_parts():
    space = spaces.MultiDiscrete([[2, 3], [3, 2]])
    mask = tuple(tuple(np.eye(n, dtype=np.int8)[-1] for n in row) for row in space.nvec)
    action = NumberedActions(space).random(mask, np.random.default_rng(0))
    assert action.tolist() == space.sample(mask).tolist() == [[1, 2], [2, 1]]
