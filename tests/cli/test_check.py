import json
import re
import shlex

import pytest
from click.testing import CliRunner

from apex_mesh.cli.__main__ import main


def check(env, *options):
    return CliRunner().invoke(main, ["check", f"--env={env}", "--steps=40", *options])


def test_a_sound_env_gets_its_figures_and_a_command():
    result = check("support.awkward:Faulty", "--set=replay.capacity = 5000", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["faults"], report["masked"]) == (0, [], True)
    assert (report["steps"], report["episodes"], report["reward_range"]) == (40, 8, [1, 1])
    assert "'gear': Discrete(3)" in report["observation_space"]
    assert report["actors"] >= 1
    assert report["replay_memory"].endswith(" kB")
    words = shlex.split(report["command"])
    assert (words[:3], words[-1]) == (["apex", "train", "--env"], "replay.capacity = 5000")


@pytest.mark.parametrize(
    ("env", "agent"), [("Pendulum-v1", "sac"), ("apex/PathFinding-v0", "dhc"), ("Taxi-v4", "apex")]
)
def test_it_suggests_an_agent_that_fits(env, agent):
    result = check(env)
    assert result.exit_code == 0, result.output
    assert f"apex train --env {env} --agent {agent}" in result.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("unknown", "The observation['speed'] holds NaN"),
        ("outside", "The observation['speed'] lies outside its space: its values span 7.0"),
        ("gear", "The observation['gear'] lies outside"),
        ("shape", "The observation['speed'] has shape (2,)"),
        ("reward", "The reward is inf"),
        ("stuck", "The action mask allows nothing"),
        ("no reward", "The reward is None"),
        ("no mask", "The action mask is missing"),
        ("no info", "The info is None"),
        ("no key", "The observation lacks the key 'gear'"),
        ("old", "old Gym API"),
        ("raises", "ZeroDivisionError: the simulator broke"),
    ],
)
def test_a_fault_is_named_once(fault, message):
    result = check("support.awkward:Faulty", "--agent=a3c", f"--set=env.kwargs.fault={fault}")
    assert (result.exit_code, result.stdout.count(message)) == (1, 1), result.output
    assert "Train with" not in result.stdout


def test_a_named_preset_is_kept_and_episodes_that_outlast_the_trial_are_not_cut():
    output = check("MountainCar-v0", "--preset=acrobot").stdout
    assert "none ended" in output
    assert "apex train --env MountainCar-v0 --agent apex --preset acrobot" in output
    assert "evaluation.max_steps=" not in output


def test_a_missing_argument_and_a_files_name_get_a_hint(tmp_path, monkeypatch):
    assert "argument: 'size'. Use --set env.kwargs" in check("support.awkward:Sized").output
    monkeypatch.chdir(tmp_path)
    (tmp_path / "maze.py").touch()
    assert "write maze:Class" in check("maze.py").output


def test_it_prints_the_choices_of_a_run_with_the_same_options():
    result = check("support.envs:Constant", "--set=env.kwargs.sleep=0.002", "--envs=6")
    assert re.search(r"Copies +6 under 1 actor, each in its own process +--envs", result.stdout)
    assert "--agent apex --envs 6 --set env.kwargs.sleep=0.002" in result.stdout


def test_the_mean_length_leaves_out_the_episode_under_way():
    options = "--env=support.envs:Constant", "--set=env.kwargs.length=96", "--steps=230"
    assert "of mean length 96\n" in CliRunner().invoke(main, ["check", *options]).output


def test_a_little_outside_its_box_is_only_a_warning():
    result = check("support.awkward:Faulty", "--set=env.kwargs.fault=a little outside", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["faults"], len(report["warnings"])) == (0, [], 1)


def test_an_env_that_fails_before_its_first_step_gets_a_report():
    result = check("support.shapes:fails_to_start", "--json")
    (fault,) = json.loads(result.stdout)["faults"]
    assert (result.exit_code, "OSError: no licence" in fault) == (1, True)
    assert "no licence" in check("support.shapes:fails_to_start").stdout


@pytest.mark.parametrize("env", ["MaskedWalk", "three_walks", "Shifts", "CameraAndSwitch"])
def test_envs_of_every_shape_pass(env):
    result = check(f"support.shapes:{env}")
    assert (result.exit_code, ", masked" in result.stdout) == (0, env == "MaskedWalk"), (
        result.output
    )


def test_shared_state_is_a_fault_only_where_copies_would_share_a_process():
    assert "each other's episodes. So each" in check("support.brittle:Shared").stdout
    assert check("support.brittle:Shared", "--set=env.isolate=false").exit_code == 1


def test_a_crash_is_a_fault_with_its_signal():
    always = "--set=env.kwargs.hows=['abort']", "--set=env.kwargs.every=1"
    result = check("support.brittle:Brittle", *always)
    assert (result.exit_code, "SIGABRT" in result.stdout) == (1, True)
