import shutil
import tomllib
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from fmpy import simulate_fmu
from fmpy.fmi1 import FMICallException
from gymnasium import spaces

from apex_mesh import evaluate
from apex_mesh.cli.__main__ import main
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.fmu.archive import read_description, unpacked
from apex_mesh.common.envs.fmu.env import FmuEnv
from support import units
from support.rig import run_with_actor

EXPORTERS = {
    "C, 2, co-simulation": units.bouncer,
    "C, 2, model exchange": partial(units.bouncer, interface="ModelExchange"),
    "PythonFMU, 2": partial(units.from_python, version=2),
    "PythonFMU, 3": partial(units.from_python, version=3),
    "CasADi, 3, model exchange": units.from_casadi,
}
PUSHED = {"actions": {"push": [-2, 2]}, "reward": "-height", "step": 0.1, "duration": 2}


@pytest.fixture(scope="module", params=EXPORTERS)
def unit(request, tmp_path_factory):
    return EXPORTERS[request.param](tmp_path_factory.mktemp("unit"))


@pytest.fixture(scope="module")
def ball(tmp_path_factory):
    return units.bouncer(tmp_path_factory.mktemp("ball"))


def settings_for(table):
    return [f"fmu.{name}={value}" for name, value in table.items()]


def test_its_trajectories_equal_those_of_fmpy(unit):
    pushes = np.random.default_rng(0).uniform(-2, 2, 20).astype(np.float32)
    edges = np.repeat(np.arange(21) / 10, 2)[1:-1]
    signals = np.array(
        list(zip(edges, pushes.repeat(2), strict=True)), [("time", "f8"), ("push", "f8")]
    )
    folder = str(unpacked(unit, read_description(unit)))
    options = {"stop_time": 2, "output_interval": 0.1, "record_events": False, "validate": False}
    expected = simulate_fmu(folder, input=signals, **options)["height"]
    with closing(FmuEnv(unit, **PUSHED)) as env:
        for _ in range(2):
            infos = [env.reset()[1], *((last := env.step(push[None]))[4] for push in pushes)]
            assert [info["height"] for info in infos] == pytest.approx(expected, abs=1e-6)
            assert last[1:4] == (-infos[-1]["height"], False, True)


@pytest.mark.long
def test_each_trains(rig, unit):
    settings = *settings_for(PUSHED), "agent.name=sac", "stop.max_steps=1500", "evaluation.every=50"
    learner = rig.learner(*settings, env=unit, opened=False, examined=True)
    rig.imports = [unit]
    status = run_with_actor(rig, learner)
    assert (status.env_steps, status.env_restarts, status.scores["best"].failures) == (1500, 0, 0)


@pytest.mark.parametrize(
    ("names", "space", "action", "push"),
    [
        (["push"], spaces.Box(-2, 2, (1,)), np.float32([0.5]), 0.7),
        (["gear"], spaces.Discrete(3, start=1), 3, 0.2),
        (["boost", "mode"], spaces.MultiDiscrete([2, 3]), np.array([1, 2]), 1.9),
        ([], None, {"push": [1.5], "gear": 2, "boost": 0, "mode": 1}, 3.5),
    ],
)
def test_spaces_and_units_come_from_the_description(ball, names, space, action, push):
    env = FmuEnv(ball, actions=names, reward="speed", parameters={"gravity": 0})
    assert space in (None, env.action_space)
    assert env.metadata["observation_names"] == ["height", "speed", "bounces"]
    assert (env.metadata["observation_units"][0], env.spec.max_episode_steps) == ("m", 20)
    env.reset()
    assert env.step(action)[1] == pytest.approx(0.1 * push)


def test_parameters_and_the_start_in_a_series_are_drawn_from_the_seed(ball, tmp_path):
    rows = (f"0{day}.01.2026 00:00:{second:02};{second},5" for day in (1, 2) for second in range(9))
    (series := tmp_path / "wind.csv").write_text("\n".join(["Wind", "Time;Push", *rows]))
    table = {"actions": ["boost"], "observations": ["push", "gravity"], "reward": "push"}
    env = FmuEnv(ball, **table, inputs=str(series), parameters={"gravity": [1, 2]})
    firsts = np.array([env.reset(seed=seed)[0] for seed in [*range(200), 0]])
    assert (firsts[0] == firsts[-1]).all()
    assert np.c_[firsts.min(0), firsts.max(0)] == pytest.approx(
        np.array([[0.5, 6.5], [1, 2]]), abs=0.15
    )
    seen, reward, *_ = env.step(0)
    assert (reward, seen[0]) == pytest.approx((firsts[0, 0], firsts[0, 0] + 0.1))


def test_each_column_of_a_series_bridges_its_own_blanks(ball, tmp_path):
    rows = "time,push,gear", "0,0,1", "1,2,", "2,0,3"
    (series := tmp_path / "wind.csv").write_text("\n".join(rows))
    table = {"actions": ["boost"], "observations": ["push", "gear"], "reward": "push", "step": 1}
    env = FmuEnv(ball, **table, inputs=str(series))
    env.reset()
    assert [env.step(0)[0].tolist() for _ in range(2)] == [[2, 1], [0, 3]]


@pytest.mark.parametrize(
    ("header", "message"),
    [("time,boost,Gear no.", "'Gear no.' and none for the input 'gear'"), ("time,push", "out of")],
)
def test_no_column_of_a_series_is_passed_over_in_silence(ball, tmp_path, header, message):
    rows = (",".join([str(n)] * len(header.split(","))) for n in range(3))
    (series := tmp_path / "wind.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(ConfigError, match=message):
        FmuEnv(ball, **PUSHED, inputs=str(series))


def test_a_step_that_fails_raises_and_one_that_ends_terminates(ball):
    failing, ending = (
        FmuEnv(ball, **PUSHED, parameters={name: 0}) for name in ("fail_at", "end_at")
    )
    failing.reset(), ending.reset()
    assert ending.step([0])[2]
    with pytest.raises(FMICallException):
        failing.step([0])


def test_a_unit_that_allows_one_instance_gets_a_process_and_many_episodes(rig, tmp_path):
    path = units.bouncer(tmp_path, single=True)
    settings = *settings_for(PUSHED), "fmu.parameters.single=true", "run.envs=2"
    learner = rig.learner(
        *settings, "agent.name=sac", "stop.max_steps=300", env=path, opened=False, examined=True
    )
    rig.imports = [path]
    status = run_with_actor(rig, learner)
    assert (learner.job.config.env.isolate, status.env_restarts) == (True, 0)
    score = evaluate(rig.folder / "run", 2, settings={"fmu.parameters.fail_at": 1})
    assert (score["failures"], score["mean_steps"]) == (2, 10)


def test_an_actor_loads_only_its_own_copy_of_the_unit_and_only_the_same(rig, ball, tmp_path):
    rig.learner(*settings_for(PUSHED), "agent.name=sac", env=ball, examined=True)
    with pytest.raises(ConfigError, match=f"--import {ball}"):
        rig.actor(imports=[], local=False).step()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with pytest.raises(ConfigError, match=r"bouncer\.fmu' differs"):
        rig.actor(imports=[units.bouncer(elsewhere, single=True)], local=False).step()
    actor = rig.actor(imports=[own := shutil.copy(ball, elsewhere)], local=False)
    rig.send_one(actor)
    assert actor.runner.config.env.id == own


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"observations": ["hight"]}, "Did you mean 'height'"),
        ({"actions": ["height"]}, "must be an input"),
        ({"actions": {"push": [1, 0]}}, "the lower first"),
        ({"actions": {"push": [0, 100]}}, "takes 'push' from -2 to 2"),
        ({"parameters": {"push": 1}}, "both an action and a parameter"),
        ({"actions": {"push": 1}}, r"valve = \[0, 1\]"),
        ({"parameters": {"bounces": 1}}, "no parameter"),
        ({"reward": None}, "needs fmu.reward"),
        ({"steps": 1}, "Did you mean 'step'"),
        ({"duration": 1e12}, "must hold from 1 to"),
        ({"inputs": "absent.csv"}, "Cannot read absent.csv"),
        ({"controller": {"gear": "speed"}}, "for each of: push"),
    ],
)
def test_a_bad_table_is_refused(ball, table, message):
    with pytest.raises(ConfigError, match=message):
        FmuEnv(ball, **PUSHED | table)


def test_a_unit_for_other_platforms_or_no_unit_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="Its platforms are: win64"):
        FmuEnv(path := units.bouncer(tmp_path, platform="win64"), **PUSHED)
    Path(path).write_text("model")
    with pytest.raises(ConfigError, match="no FMU that can be read"):
        FmuEnv(path, **PUSHED)


def test_check_prints_a_table_that_works(ball):
    output = CliRunner().invoke(main, ["check", ball], catch_exceptions=False).output
    assert "gravity" in output
    tables = tomllib.loads(output[output.index("[env]") :])
    env = FmuEnv(tables["env"]["id"], **tables["fmu"])
    assert list(env.action_space) == ["push", "gear", "boost", "mode"]
