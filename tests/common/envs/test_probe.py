import pytest

from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.probe import probe


def profile_of(env, **kwargs):
    return probe(EnvSettings(id=f"support.{env}", kwargs=kwargs), measure=True).profile


def test_it_tells_an_env_that_waits_from_one_that_computes():
    waits, computes = profile_of("envs:Constant", sleep=0.02), profile_of("slow:Busy")
    assert (waits.slow, computes.slow) == (True, True)
    assert waits.step_seconds >= 0.02
    assert computes.seconds * computes.cpu_share > 0.003 > waits.seconds * waits.cpu_share


def test_slow_resets_count_by_the_length_of_the_episodes():
    profile = profile_of("slow:SlowReset", length=3)
    assert profile.slow
    assert profile.reset_seconds >= 0.05
    assert profile.episode_steps == pytest.approx(3, abs=1)


def test_a_slow_start_does_not_make_an_env_slow():
    assert not profile_of("slow:SlowStart").slow


@pytest.mark.parametrize("env", ["envs:Broken", "awkward:SpacesOnly"])
def test_an_env_that_cannot_step_still_gives_its_spaces(env):
    task, profile, _ = probe(EnvSettings(id=f"support.{env}"), measure=True)
    assert (task.actions.count, profile) == (2, None)


def test_it_takes_legal_actions_alone():
    assert profile_of("envs:Masked").episode_steps == 1


@pytest.mark.parametrize(("how", "measured"), [("raise", True), ("die", False)])
def test_one_fault_does_not_hide_that_an_env_needs_workers(tmp_path, how, measured):
    (tmp_path / "order").write_text(how)
    kwargs = {"folder": str(tmp_path), "sleep": 0.01}
    _, profile, needs_a_process = probe(EnvSettings(id="support.slow:Remote", kwargs=kwargs), True)
    assert (bool(profile and profile.slow), needs_a_process) == (measured, not measured)


def test_an_env_may_patch_its_spaces_and_fork_a_closure():
    assert not profile_of("slow:Unpicklable").slow
