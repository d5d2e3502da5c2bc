import numpy as np
import pytest
from gymnasium import spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.spaces.structure import describe, parts_of, rebuild
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.spaces.vector_actions import VectorActions
from support.controls import Plant, Switches, Thermostat


def random_space(rng, depth=2):
    """A space, and a mask for it as its `sample` takes one."""
    shape, kind = tuple(rng.integers(1, 4, rng.integers(1, 3))), rng.integers(-2 * depth, 6)

    def some_of(count):
        return np.int8((rng.random(count) < 0.5) | (np.arange(count) == rng.integers(count)))

    if kind < 0:
        parts, masks = zip(*(random_space(rng, depth - 1) for _ in range(2)), strict=True)
        if kind % 2:
            return spaces.Tuple(parts), masks
        return spaces.Dict(z=parts[0], a=parts[1]), {"a": masks[1], "z": masks[0]}
    if kind < 3:
        dtype = rng.choice([[np.float32, np.float64], [np.int8, np.int64], [np.uint8]][kind])
        return spaces.Box(0 if kind == 2 else -100, 127, shape if kind else (), dtype), None
    if kind == 3:
        size = int(rng.integers(1, 7))
        return spaces.Discrete(size, start=-2, dtype=np.int32), some_of(size)
    if kind == 4:
        sizes = rng.integers(1, 5, (2, 2))
        masks = tuple(tuple(map(some_of, row)) for row in sizes)
        return spaces.MultiDiscrete(sizes, np.int16, start=sizes - 3), masks
    return spaces.MultiBinary(shape), np.int8(rng.integers(3, size=shape))


def discrete_values(space, actions):
    """The values that each discrete part takes in `actions`."""
    return {
        (name, place, value)
        for action in actions
        for name, part, array in parts_of(space, action)
        if not isinstance(part, spaces.Box)
        for place, value in enumerate(array.ravel().tolist())
    }


def form(value):
    if isinstance(value, dict):
        return [(key, form(part)) for key, part in value.items()]
    return tuple(map(form, value)) if isinstance(value, tuple) else (value.dtype, value.shape)


@pytest.mark.parametrize("seed", range(16))
def test_every_vector_is_an_action_in_the_form_of_the_spaces_own_samples(seed):
    space, _ = random_space(rng := np.random.default_rng(seed))
    actions = VectorActions(rebuild(describe(space)))
    vectors = np.float32(rng.uniform(-1.5, 1.5, (20, actions.count)).clip(-1, 1))
    for action in actions.for_each_env(vectors):
        assert action in space
        assert form(action) == form(space.sample())


@pytest.mark.parametrize("seed", range(16))
def test_a_mask_allows_the_choices_that_gymnasium_samples_under_it(seed):
    inner, mask = random_space(rng := np.random.default_rng(seed))
    space, mask = spaces.Tuple([inner, spaces.Discrete(2)], seed=seed), (mask, None)
    actions = VectorActions(space)
    expected = discrete_values(space, [space.sample(mask) for _ in range(60)])
    for given in mask, actions.flags(mask), actions.flags(mask).tolist():
        assert discrete_values(space, [actions.random(given, rng) for _ in range(60)]) == expected


def test_each_part_takes_its_best_legal_choice_and_the_vector_holds_it():
    sizes, rng = [3, 1, 1000, 2], np.random.default_rng(0)
    actions = VectorActions(spaces.MultiDiscrete(sizes))
    scores, legal = rng.normal(size=(50, sum(sizes))), rng.random((50, sum(sizes))) < 0.6
    parts = np.split(np.where(legal, scores, -np.inf), np.cumsum(sizes)[:-1], axis=1)
    best = np.column_stack([part.argmax(1) for part in parts])
    vectors = actions.choose(np.zeros((50, 0)), scores, legal)
    np.testing.assert_array_equal(actions.for_envs(vectors), best)
    np.testing.assert_array_equal(actions.places(vectors), best + np.array([0, 3, 4, 1004]))


def test_the_vector_has_boxes_first_and_equal_bins_as_the_protocol_says():
    (action,) = VectorActions(Thermostat.action_space).for_each_env(np.float32([[0.5, -0.3]]))
    assert action == {"mode": 2, "set_point": [25]}
    whole = VectorActions(spaces.Box(-128, 127, (1,), np.int8))
    values = whole.for_envs(np.linspace(-1, 1, 512, dtype=np.float32)[:, None])
    np.testing.assert_array_equal(values[:, 0], np.repeat(np.arange(-128, 128), 2))


def test_continuous_actions_are_scaled_to_the_envs_own_bounds_and_shape():
    box = spaces.Box(np.float32([[-2], [0.1]]), np.float32([[2], [0.7]]))
    chosen = np.float32([[-1, 1], [0.5, 0], [1, -1]])
    actions = TaskSpec(box, box).actions.for_each_env(chosen)
    assert all(action in box for action in actions)
    np.testing.assert_allclose(actions, [[[-2], [0.7]], [[1], [0.4]], [[2], [0.1]]], rtol=1e-6)


def test_a_vast_space_costs_the_sum_of_its_parts():
    task = TaskSpec(spaces.Discrete(2), spaces.MultiDiscrete([8] * 15), masked=True)
    assert [task.row_columns[name].shape for name in ("action", "action_mask")] == [(15,), (120,)]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Box(0, np.inf, (1,)), None, "finite bounds.*TransformAction"),
        (spaces.Dict(a=spaces.Tuple([spaces.Box(0, np.inf, (1,), int)])), None, "action.a.0 needs"),
        (spaces.Tuple([]), None, "nothing to choose"),
        (spaces.Box(0, 1), [1], "needs discrete actions"),
        (Switches.action_space, np.ones((2, 4), bool), "forced or allowed"),
        (Plant.action_space, {"room": {"mode": [1, 0]}}, r"\['room'\]\['mode'\] has 2 flags"),
        (Plant.action_space, {"rooms": None}, "has the part 'rooms'"),
        (Plant.action_space, [1, 0], "has 2 flags, and .* has 25 choices"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(space, mask, message):
    with pytest.raises(ConfigError, match=message):
        VectorActions(space).flags(mask)
