"""What is chosen for an env, from measurements that the tests make up."""

from operator import attrgetter
from pathlib import Path

import pytest

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.tables import parse_assignments
from apex_mesh.common.envs.declared import task_of
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.sizing import copies_per_actor
from apex_mesh.common.workers.examination import EnvProfile, Findings
from apex_mesh.learner.configuration import Survey, actors_of, configure
from support.envs import Constant

WAITS = EnvProfile(0.05, 0.001, 0.0, 10**6, 500)
COMPUTES = WAITS._replace(cpu_share=1.0)
CHEAP = WAITS._replace(step_seconds=1e-5, cpu_share=1.0)


@pytest.fixture(autouse=True)
def _machine(monkeypatch):
    for module in "common.runs.sizing", "learner.configuration":
        monkeypatch.setattr(f"apex_mesh.{module}.cores", lambda: 8)
    monkeypatch.setattr("apex_mesh.common.runs.sizing.free_bytes", lambda: 16 * 10**9)


def chosen(profile, *assignments, local=True, saved=None):
    asked = parse_assignments(["env.id=support.envs:Constant", *assignments])
    findings = Findings(task_of(Constant()), {}, profile)
    return configure(Survey(asked, local, RunFolder(Path("nowhere")), saved, findings, False))[0]


def test_a_cheap_env_stays_in_its_actor_with_its_presets_settings():
    assert chosen(CHEAP) == chosen(None)
    assert chosen(CHEAP).env.isolate is False


@pytest.mark.parametrize(
    ("profile", "local", "copies"),
    [
        (WAITS, True, 80),
        (WAITS._replace(nbytes=10**9), True, 7),
        (COMPUTES, True, 8),
        (COMPUTES, False, 2),
        (WAITS._replace(nbytes=10**11), True, 1),
    ],
)
def test_copies_are_bounded_by_memory_or_by_cores(profile, local, copies):
    config = chosen(profile, local=local)
    assert (config.env.isolate, config.actor.envs) == (True, copies)


def test_the_slower_the_env_the_sooner_it_sends_learns_and_is_scored():
    configs = [chosen(WAITS._replace(step_seconds=s), "run.envs=16") for s in (0.002, 0.05, 5)]
    assert [config.actor.segment for config in configs] == [16, 5, 1]
    assert [config.replay.warmup for config in configs] == [1000, 320, 200]
    assert [config.evaluation.episodes for config in configs] == [20, 5, 5]


def test_a_segment_counts_sequences_and_a_gradients_horizon_is_left_alone():
    assert chosen(WAITS, "agent.name=r2d2").actor.segment == 1
    assert chosen(WAITS, "agent.name=a3c").actor.segment == 16


@pytest.mark.parametrize(
    "setting",
    [
        "actor.envs=3",
        "actor.segment=9",
        "replay.warmup=77",
        "evaluation.episodes=9",
        "env.isolate=False",
    ],
)
def test_an_explicit_setting_wins(setting):
    key, _, value = setting.partition("=")
    assert str(attrgetter(key)(chosen(WAITS, setting, "run.envs=16"))) == value


@pytest.mark.parametrize(("seconds", "gpus", "width"), [(0.05, 0, 128), (5, 0, 256), (0, 1, 256)])
def test_sacs_critics_are_wider_where_there_is_power_to_spare(monkeypatch, seconds, gpus, width):
    monkeypatch.setattr("torch.cuda.is_available", lambda: gpus > 0)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    monkeypatch.setattr("apex_mesh.common.base.devices._require_kernels", lambda _: None)
    config = chosen(WAITS._replace(step_seconds=seconds), "agent.name=sac")
    assert config.agent.critic_hidden == (width, width)


def test_a_tasks_preset_wins_too():
    config = chosen(WAITS, "run.preset=cartpole")
    assert (config.actor.segment, config.replay.max_samples_per_insert) == (8, 0)


@pytest.mark.parametrize(
    ("settings", "ratios"),
    [
        ((), (0.5, 64)),
        (("stop.max_steps=9000",), (8, 64)),
        (("replay.samples_per_insert=4",), (4, 4)),
    ],
)
def test_the_ratio_falls_unless_steps_are_counted_and_one_that_is_set_is_held(settings, ratios):
    assert chosen(WAITS, *settings).ratio_range == ratios


def test_plentiful_steps_get_more_copies_where_those_start_quickly():
    quick = WAITS._replace(start_seconds=0.05)
    cases = (quick,), (quick, "stop.max_steps=9000"), (quick._replace(start_seconds=9),)
    plenty, counted, slow_to_start = (chosen(*case).actor.envs for case in cases)
    assert plenty > 64 > counted == slow_to_start == 32


@pytest.mark.parametrize("profile", [WAITS, CHEAP])
@pytest.mark.parametrize("actors", [[], ["run.actors=1"], ["run.actors=3"]])
@pytest.mark.parametrize("most", [3, 7, 16, 64])
def test_envs_bounds_all_copies_evaluation_included(profile, actors, most):
    config = chosen(profile, f"run.envs={most}", *actors)
    fleet = actors_of(config, local=True)
    assert most - fleet < fleet * copies_per_actor(config) <= most


def test_settings_that_exceed_envs_are_refused():
    with pytest.raises(ConfigError, match="need 8 copies of the env, and --envs allows 4"):
        chosen(WAITS, "run.envs=4", "run.actors=8")


def test_a_resume_keeps_the_choices_unless_envs_is_given_again():
    first = chosen(WAITS, "run.envs=16")
    assert chosen(None, saved=first.to_tables()) == first
    more = chosen(None, "run.envs=24", saved=first.to_tables())
    assert (more.actor.envs, more.actor.segment) == (24, first.actor.segment)


def test_envs_still_bounds_a_run_that_is_resumed_on_more_cores():
    saved = chosen(CHEAP, "run.envs=16", local=False).to_tables()
    config = chosen(None, saved=saved)
    assert (actors_of(config, local=True), copies_per_actor(config)) == (4, 4)


def test_a_part_that_is_set_keeps_its_copies_and_the_other_gives_way():
    config = chosen(CHEAP, "run.envs=16", "run.actors=1", "evaluation.envs=8")
    assert (config.actor.envs, config.evaluation.envs) == (8, 8)
    saved = chosen(WAITS, "run.envs=16", "actor.envs=4").to_tables()
    assert chosen(None, "run.envs=16", saved=saved).actor.envs == 4


@pytest.mark.parametrize(("actors", "envs"), [(1, 16), (4, 16), (16, 4), (200, 1)])
def test_many_actors_share_one_round_of_fresh_steps(actors, envs):
    ppo = "agent.name=ppo", "agent.rollout=2048", f"run.actors={actors}"
    assert chosen(CHEAP, *ppo).actor.envs == envs
    assert chosen(CHEAP, *ppo, "actor.envs=9").actor.envs == 9
    assert chosen(CHEAP, ppo[-1]).actor.envs == chosen(CHEAP, "run.actors=1").actor.envs
