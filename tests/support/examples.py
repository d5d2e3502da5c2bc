"""Runs example programs as their docstrings say."""

import ast
import json
import re
import shlex

from apex_mesh import load_policy
from support.commands import read_summary


def commands_in(folder, name):
    docstring = ast.get_docstring(ast.parse((folder / name).read_text()))
    return [shlex.split(line) for line in re.findall(r"(?m)^(?:apex|python)\b.*", docstring)]


def courier_success(commands, lines):
    for line in lines:
        commands.run(*line, *["--max-seconds=40"] * ("train" in line))
    (folder,) = (commands.folder / "runs").iterdir()
    score = commands.run("apex", "eval", folder, "--episodes=200", "--json")
    return json.loads(score)["success_rate"]


def corridor_policy(commands, lines, rig):
    """The action in each cell, after learning from a producer that cannot import this package."""
    learner, (python, script, _) = lines
    blocked = "import sys; sys.modules.update(apex_mesh=None, torch=None, gymnasium=None)"
    (commands.folder / "sitecustomize.py").write_text(blocked)
    producer = commands.start(python, script, rig.address.url, rig.address.run, PYTHONPATH=".")
    commands.run(*learner, APEX_REDIS_URL=rig.address.url, APEX_RUN=rig.address.run)
    assert producer.wait(30) == 0, producer.output()
    summary = read_summary(folder := commands.folder / "runs/corridor")
    assert summary["rejected_messages"] == summary["lost_messages"] == 0
    return [load_policy(folder).act([cell]) for cell in range(6)]
