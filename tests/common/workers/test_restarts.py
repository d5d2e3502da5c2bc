import pytest

from apex_mesh.common.envs.failures import BrokenEnv, EnvFailure
from apex_mesh.common.workers import restarts as module
from apex_mesh.common.workers.restarts import Restarts

FAILURE = EnvFailure("sim raised:\nTraceback\nKeyError: 7")


def failures_until_it_gives_up(restarts, lives):
    for count, life in enumerate(lives, 1):
        restarts.note([0], FAILURE, life)
        try:
            restarts.give_up_on([0])
        except BrokenEnv as error:
            return count, error.message
    return None


@pytest.mark.parametrize(
    ("lives", "count"),
    [([0] * 9, 5), ([500] * 9, 6), ([0, 3] * 50, None), ([20, 30, 400] * 500, None)],
)
def test_it_gives_up_soon_on_a_pattern_and_never_on_what_a_policy_may_cause(lives, count):
    expected = count and (count, "The env fails every time: KeyError: 7")
    assert failures_until_it_gives_up(Restarts(), lives) == expected


def test_an_env_that_has_worked_may_be_out_for_a_while(monkeypatch):
    (restarts := Restarts()).note_success(0)
    assert failures_until_it_gives_up(restarts, [0] * 50) is None
    monkeypatch.setattr(module, "OUTAGE_SECONDS", 0)
    restarts.note_success(0)
    assert failures_until_it_gives_up(restarts, [0] * 50)[0] == 5


def test_a_copy_backs_off_alone_and_each_kind_of_failure_is_shown_once(caplog):
    restarts = Restarts()
    delays = [restarts.note([0], FAILURE, 0) for _ in range(12)]
    assert (delays[:3], delays[-1]) == ([0.04, 0.08, 0.16], 30)
    assert restarts.note([1], EnvFailure("another"), 0) == 0.04
    restarts.give_up_on([0, 1])
    assert (caplog.text.count("KeyError"), caplog.text.count("another")) == (1, 1)
    assert restarts.count == 13
