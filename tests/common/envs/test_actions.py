from itertools import product

import numpy as np
import pytest
from gymnasium import spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.actions import Actions
from apex_mesh.common.envs.task import TaskSpec
from support.parts import make_agent, play, train


def test_continuous_actions_are_scaled_to_the_envs_own_bounds_and_shape():
    box = spaces.Box(np.float32([[-2], [0.1]]), np.float32([[2], [0.7]]))
    chosen = np.float32([[-1, 1], [0.5, 0], [1, -1]])
    actions = TaskSpec(box, box).actions.for_each_env(chosen)
    assert all(action in box for action in actions)
    np.testing.assert_allclose(actions, [[[-2], [0.7]], [[1], [0.4]], [[2], [0.1]]], rtol=1e-6)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(0, np.inf, (1,)), "finite bounds"),
        (spaces.Box(0, 5, (1,), int), "floats"),
        (spaces.MultiDiscrete([10] * 40), "the limit is 10,000"),
        (spaces.MultiBinary(3), "No agent handles MultiBinary"),
    ],
)
def test_actions_that_no_agent_handles_are_refused_by_name(space, message):
    with pytest.raises(ConfigError, match=message):
        TaskSpec(spaces.Discrete(2), space).row_columns  # noqa: B018


@pytest.mark.parametrize("seed", range(5))
def test_the_legal_combinations_are_those_whose_every_part_is_legal(seed):
    rng = np.random.default_rng(seed)
    sizes, starts = rng.integers(1, 5, 3), rng.integers(-3, 3, 3)
    masks = [rng.random(size) < 0.7 for size in sizes]
    actions = Actions(spaces.MultiDiscrete(sizes, start=starts), team=False)
    allowed = [np.flatnonzero(mask) + start for mask, start in zip(masks, starts, strict=True)]
    for form in tuple(masks), np.concatenate(masks):
        legal = actions.for_envs(np.flatnonzero(actions.legal(form)))
        assert list(map(tuple, legal)) == list(product(*allowed))


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(ConfigError, match=r"shape \(1,\), not \(3,\)"):
        Actions(spaces.Discrete(3), team=False).legal([1])


def test_masked_actions_in_parts_are_learned():
    agent = make_agent("support.awkward:Parts", "optimizer.learning_rate=0.01")
    train(agent, 100)
    assert play(agent, episodes=30).returns == [1] * 30
