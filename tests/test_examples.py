"""Each file in examples/, run as its docstring says."""

import re
import runpy
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from apex_mesh import load_policy
from support.commands import read_summary
from support.examples import commands_in, corridor_policy, courier_success

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def as_written(commands, tmp_path):
    """The commands in an example's docstring. They run in a folder with an awkward name."""
    commands.folder = shutil.copytree(EXAMPLES, tmp_path / "mes exemples à moi")

    return partial(commands_in, commands.folder)


@pytest.mark.parametrize(
    ("name", "run", "last_words"),
    [("courier.py", "courier", "runs/courier"), ("building.py", "building", "Wrote report.html")],
)
def test_its_commands_run_in_turn(commands, as_written, name, run, last_words):
    for line in as_written(name):
        output = commands.run(*line, *["--max-updates=20"] * ("train" in line))
    assert read_summary(commands.folder / "runs" / run)["updates"] >= 20
    assert last_words in output


@pytest.mark.long
@pytest.mark.parametrize("name", ["courier.py", "own_network.py", "own_agent.py"])
def test_the_courier_learns_to_deliver(commands, as_written, name):
    assert courier_success(commands, as_written(name)) > 0.8


def test_a_producer_without_the_package_teaches_a_learner(commands, as_written, rig):
    assert corridor_policy(commands, as_written("producer.py"), rig) == [1] * 6


def test_wordle_shows_the_guesses_for_a_word(rig):
    settings = "agent.name=a3c", "learner.publish_every=1", "env.kwargs.words=['crane']"
    rig.learner(*settings, env="apex/Wordle-v0").save()
    main, run = runpy.run_path(EXAMPLES / "wordle.py")["main"], str(rig.folder / "run")
    assert re.sub(r"\s", "", CliRunner().invoke(main, [run, "Crane"]).output) == "CRANEFoundit."
    assert "not among" in CliRunner().invoke(main, [run, "other"]).output


@pytest.mark.long
def test_the_junction_trains_in_workers_and_is_scored(commands, as_written):
    pytest.importorskip("sumo")
    train, _ = as_written("junction.py")
    commands.run(*train, "--envs=2", "--max-steps=400")
    summary = read_summary(commands.folder / "runs/junction")
    assert (summary["episodes"] > 0, summary["updates"] > 0, summary["best_return"] < 0) == (
        True,
    ) * 3
    policy = load_policy(commands.folder / "runs/junction")
    assert policy.act(np.zeros(21, np.float32)) in range(4)


@pytest.mark.long
def test_the_buildings_policy_beats_its_thermostat_in_a_year_it_never_saw(commands, as_written):
    train, score, _ = as_written("building.py")
    commands.run(*train)
    assert commands.run(*score).rstrip().endswith("The policy is better.")


@pytest.mark.long
def test_the_power_grid_trains_and_is_scored_beside_doing_nothing(commands, as_written):
    pytest.importorskip("grid2op")
    train, score = as_written("power_grid.py")
    commands.run(*train, "--envs=2", "--max-steps=300")
    assert read_summary(commands.folder / "runs/grid")["updates"] > 0
    assert "Policy minus controller" in commands.run(*score, "--episodes=1")
