"""Each file in examples/, run as its docstring says."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
from contextlib import chdir
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
import pytest
from click.testing import CliRunner
from nbclient import NotebookClient

from apex_mesh import evaluate, load_policy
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


def cold_store_costs(commands, *limit):
    """Follows the how-to page. Returns its scores, and the costs that box.c finds."""
    page, folder = (
        (EXAMPLES.parent / "docs/from-fmu-to-c.md").read_text(),
        commands.folder / "cold_store",
    )
    commands.folder = folder
    for line in re.findall(r"(?m)^(?:apex|python) .*", page):
        words = shlex.split(line)
        final = ["--weights=final"] * bool(limit) * ("export" in words)
        commands.run(*words, *limit * ("train" in words), *final)
    commands.run("cc", "-O2", "box.c", "policy.c", "-lm", "-o", "box")
    costs, weights = [], "final" if limit else "best"
    with chdir(folder):
        score = evaluate("runs/cold_store", 20, weights=weights)
        env = load_policy("runs/cold_store").make_env()
        for seed in range(20):
            seen = [env.reset(seed=seed)[0], *(env.step([0])[0] for _ in range(95))]
            tonnes = np.random.default_rng(seed).uniform(8, 12)
            numbers = [tonnes, seen[0][1], 3600 * seen[0][4], *np.ravel([own[2:4] for own in seen])]
            costs.append(
                float(
                    subprocess.check_output(["./box"], input=" ".join(map(str, numbers)), text=True)
                )
            )
    return score, np.array(costs)


def test_a_c_program_gets_the_cold_stores_score(commands, as_written):
    score, costs = cold_store_costs(commands, "--max-updates=100")
    assert -costs == pytest.approx(score["returns"], rel=1e-3)


@pytest.mark.long
def test_the_cold_stores_policy_beats_its_pi_controller_in_c_too(commands, as_written):
    score, costs = cold_store_costs(commands)
    assert -costs == pytest.approx(score["returns"], rel=1e-3)
    assert (score["baseline"], score["declined"]) == (False, 0)
    assert score["difference_interval"][0] > 0


def test_the_notebook_runs_in_a_real_kernel(tmp_path):
    notebook = nbformat.read(EXAMPLES / "tank.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("max_steps=4000", "max_updates=30")
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    (progress,) = (output for output in outputs if output.output_type == "display_data")
    assert "updates/s" in progress.data["text/plain"]
    assert "\\u001b" not in json.dumps(outputs)
    assert any("verdict" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert (tmp_path / "policy.c").exists()


INTERRUPTED = """
import os, pathlib, signal, threading, time
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
from apex_mesh import evaluate, train

class Pole(CartPoleEnv):
    pass

def press():
    while not pathlib.Path("run/checkpoints/best.policy").exists():
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGINT)

gym.register("Pole-v0", Pole, max_episode_steps=7)
threading.Thread(target=press).start()
assert evaluate(train("Pole-v0", run_dir="run"), 2)["mean_steps"] == 7
"""


def test_a_kernel_trains_an_id_of_its_own_and_its_interrupt_suspends_the_run(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(INTERRUPTED)])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert read_summary(tmp_path / "run")["state"] == "suspended"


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
