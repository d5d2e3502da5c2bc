from contextlib import closing
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.workers import measuring
from apex_mesh.common.workers.examination import examine
from apex_mesh.common.workers.measuring import ExaminedEnv
from support.brittle import order


def profile_of(env, **kwargs):
    return examine(EnvSettings(id=f"support.{env}", kwargs=kwargs), measure=True).profile


def test_it_tells_an_env_that_waits_from_one_that_computes():
    waits, computes = profile_of("envs:Constant", sleep=0.02), profile_of("slow:Busy")
    assert (waits.slow, computes.slow) == (True, True)
    assert waits.step_seconds > 0.015, "a wait for a core may overlap a sleep, and is taken off"
    assert computes.seconds * computes.cpu_share > 0.003 > waits.seconds * waits.cpu_share


def test_slow_resets_count_by_the_length_of_the_episodes():
    profile = profile_of("slow:SlowReset", length=3)
    assert profile.slow
    assert profile.reset_seconds > 0.04
    assert profile.episode_steps == pytest.approx(3, abs=1)


def test_a_slow_start_does_not_make_an_env_slow():
    assert not profile_of("slow:SlowStart").slow


@pytest.mark.parametrize("env", ["envs:Broken", "awkward:SpacesOnly"])
def test_an_env_that_cannot_step_still_gives_its_spaces(env):
    task, _, profile, *_ = examine(EnvSettings(id=f"support.{env}"), measure=True)
    assert (task.actions.count, profile) == (2, None)


def test_it_takes_legal_actions_alone():
    assert profile_of("envs:Masked").episode_steps == 1


@pytest.mark.parametrize("how", ["raise", "abort", "hang", "nan"])
def test_an_env_that_fails_once_is_still_measured_and_gets_workers(tmp_path, how):
    order(tmp_path, how)
    settings = EnvSettings(id="support.brittle:OnCue", kwargs={"folder": str(tmp_path)})
    _, _, profile, reason, *_ = examine(settings, measure=True, hung_seconds=1)
    assert (profile.slow, "failed" in reason) == (False, True)


@pytest.mark.parametrize(
    ("env", "kwargs", "reason"),
    [
        ("Unseeded", {}, ""),
        ("OnGlobalGenerator", {}, ""),
        ("SeedsGlobalGenerator", {}, "each other's episodes"),
        ("Shared", {}, "each other's episodes"),
        ("SharedAndUnseeded", {}, "each other's episodes"),
        ("Wanders", {}, "working directory"),
        ("OnCue", {"folder": ".", "helpers": True}, "starts processes"),
        ("OnCue", {"folder": ".", "close_seconds": 0.3}, "closes slowly"),
    ],
)
def test_it_finds_out_which_envs_cannot_share_a_process(tmp_path, monkeypatch, env, kwargs, reason):
    monkeypatch.chdir(tmp_path)
    found = examine(EnvSettings(id=f"support.brittle:{env}", kwargs=kwargs), True).needs_a_process
    assert reason in found if reason else found is None
    assert not list(tmp_path.glob("*.open"))


@pytest.mark.parametrize(
    ("env", "kwargs", "most"),
    [
        ("Handover", {"shared": False}, None),
        ("Handover", {}, 1),
        ("Seats", {"seats": 1}, 1),
        ("Seats", {"seats": 3}, 3),
        ("LastClient", {}, 1),
        pytest.param("Seats", {"seats": 1, "waits": True}, 1, marks=pytest.mark.long),
    ],
)
def test_it_finds_out_how_many_copies_work_at_once(tmp_path, env, kwargs, most):
    settings = EnvSettings(id=f"support.hazards:{env}", kwargs=kwargs | {"folder": str(tmp_path)})
    crowding = examine(settings, measure=True, wanted=lambda _: 4).crowding
    assert (crowding and crowding.most) == most


def test_a_reading_of_the_clock_that_lags_makes_no_time_negative(monkeypatch):
    (env := ExaminedEnv(EnvSettings(id="support.envs:Constant"))).task()
    monkeypatch.setattr(measuring, "_clock", partial(next, count(0, -1)))
    env.first_step()
    assert env.profile(3)[:2] == (0, 0)


def test_a_wait_for_a_core_while_the_clock_is_read_does_not_move_it(monkeypatch):
    readings, times = iter([0, 3, 3, 3]), iter([10, 13])
    monkeypatch.setattr(measuring, "seconds_without_a_core", readings.__next__)
    monkeypatch.setattr(measuring, "time", SimpleNamespace(perf_counter=times.__next__))
    assert measuring._clock() == 10


def test_an_env_may_patch_its_spaces_and_fork_a_closure():
    assert not profile_of("slow:Unpicklable").slow


@pytest.mark.parametrize(
    ("env", "repeats"), [("OneDay", True), ("SameDay", False), ("Tank", False)]
)
def test_it_finds_an_env_that_draws_its_luck_when_it_is_made(env, repeats):
    with closing(examined := ExaminedEnv(EnvSettings(id=f"support.plants:{env}"))):
        examined.task(), examined.first_step(), examined.profile(10)
        assert examined.repeats_itself() == repeats
