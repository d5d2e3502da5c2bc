import numpy as np
import pytest
from gymnasium import spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.controller import UsersController

MIXED = spaces.Dict(mode=spaces.Discrete(3, start=1), level=spaces.Box(0, 1, (2,)))


def echo(space, action):
    return UsersController("support.scored:echoes", space).act(action, {})


def test_plain_values_become_the_spaces_own_and_a_box_saturates():
    action = echo(MIXED, {"mode": 2.0, "level": [5, 0.25]})
    assert action in MIXED
    np.testing.assert_equal(action, {"mode": 2, "level": [1, 0.25]})


@pytest.mark.parametrize(
    "change", [{"mode": 1.9}, {"mode": 0}, {"mode": None}, {"level": [np.nan, 0]}, {"level": 1}]
)
def test_what_no_policy_could_do_is_refused(change):
    with pytest.raises(ConfigError, match="scored:echoes gave"):
        echo(MIXED, {"mode": 2, "level": [0, 0]} | change)


def test_a_fault_is_the_controllers_and_not_the_envs():
    with pytest.raises(ConfigError, match=r"(?s)divides_by_zero failed.*1 / 0"):
        UsersController("support.scored:divides_by_zero", MIXED).act(None, {})
