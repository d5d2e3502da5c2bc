"""Each of the tried simulators trains and is scored, where it is installed."""

import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
import tomli_w

from support.commands import read_summary

ROOT = Path(__file__).parents[1]
SIMULATORS = runpy.run_path(ROOT / "benchmarks/simulator_tasks.py")["SIMULATORS"]
IN_EXAMPLES = {"junction", "grid", "grid-power"}


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(SIMULATORS.keys() - IN_EXAMPLES))
def test_it_trains_and_is_scored(commands, name):
    if not find_spec(SIMULATORS[name].package):
        pytest.skip("not installed")
    (commands.folder / "env.toml").write_text(tomli_w.dumps({"env": SIMULATORS[name].settings()}))
    commands.run("apex", "train", "--config=env.toml", "--max-updates=100", "--run-dir=run")
    summary = read_summary(commands.folder / "run")
    assert (summary["state"], summary["rejected_messages"], summary["skipped_updates"]) == (
        "finished",
        0,
        0,
    )
    assert "mean return" in commands.run("apex", "eval", "run", "--episodes=2")
