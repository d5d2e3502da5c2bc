"""Each file in examples/, run as its docstring says."""

import ast
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from apex_mesh.common.policy import load_policy
from support.commands import read_summary

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def as_written(commands, tmp_path):
    """The commands in an example's docstring. They run in a folder with an awkward name."""
    commands.folder = shutil.copytree(EXAMPLES, tmp_path / "mes exemples à moi")

    def read(name):
        docstring = ast.get_docstring(ast.parse((EXAMPLES / name).read_text()))
        return [shlex.split(line) for line in re.findall(r"(?m)^(?:apex|python)\b.*", docstring)]

    return read


def delivered(commands):
    (folder,) = (commands.folder / "runs").iterdir()
    score = commands.run("apex", "eval", folder, "--episodes=200", "--json")
    return json.loads(score)["success_rate"]


@pytest.mark.parametrize("name", ["courier.py", "own_network.py", "own_agent.py"])
def test_the_courier_learns_to_deliver(commands, as_written, name):
    for command in as_written(name):
        commands.run(*command)
    assert delivered(commands) > 0.6  # twenty lucky episodes may have ended the run


def test_a_producer_without_the_package_teaches_a_learner(commands, as_written, rig):
    learner, (python, script, _) = as_written("producer.py")
    blocked = "import sys; sys.modules.update(apex_mesh=None, torch=None, gymnasium=None)"
    (commands.folder / "sitecustomize.py").write_text(blocked)
    producer = commands.start(python, script, rig.address.url, rig.address.run, PYTHONPATH=".")
    commands.run(*learner, APEX_REDIS_URL=rig.address.url, APEX_RUN=rig.address.run)
    assert producer.wait(30) == 0, producer.output()
    summary = read_summary(folder := commands.folder / "runs/corridor")
    assert summary["rejected_messages"] == summary["lost_messages"] == 0
    assert [load_policy(folder).act([cell]) for cell in range(6)] == [1] * 6


def test_wordle_shows_the_guesses_for_a_word(rig):
    settings = "agent.name=a3c", "learner.publish_every=1", "env.kwargs.words=['crane']"
    rig.learner(*settings, env="apex/Wordle-v0").save()
    main, run = runpy.run_path(EXAMPLES / "wordle.py")["main"], str(rig.folder / "run")
    assert re.sub(r"\s", "", CliRunner().invoke(main, [run, "Crane"]).output) == "CRANEFoundit."
    assert "not among" in CliRunner().invoke(main, [run, "other"]).output
