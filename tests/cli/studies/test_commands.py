import json
import tomllib

import pytest
from click.testing import CliRunner

from apex_mesh.cli.__main__ import main
from support.commands import read_summary
from support.parts import wait_until

SPACE = """
optimizer.learning_rate = { low = 1e-6, high = 3e-2, log = true }
agent.n_step = { low = 1, high = 6 }
replay.batch_size = [0, 64, 96, 128, 160]
"""


def groups_in(folder):
    words = "compare", str(folder), "--json", f"--output={folder}/compare.png"
    return json.loads(CliRunner().invoke(main, words).stdout)["groups"]


def test_seeds_train_side_by_side_and_compare_reads_their_folder(commands, tmp_path):
    options = "--seeds=4, 5", "--parallel=2", "--max-updates=5", "--run-dir=study"
    assert "Mean return" in commands.run("apex", "train", *options)
    (group,) = groups_in(tmp_path / "study")
    assert group["seeds"] == [4, 5]
    assert read_summary(tmp_path / "study/seed-5")["state"] == "finished"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--seeds=1-3 --max-steps=9", "as in 1,2,3"),
        ("--seeds=1,2", "needs an end"),
        ("--seeds=1,2 --seed=3", "no --seed"),
    ],
)
def test_a_mistake_in_the_seeds_is_named(commands, options, message):
    assert message in commands.run("apex", "train", *options.split(), expect=2)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_killed_sweep_goes_on_and_beats_a_bad_start(commands, tmp_path):
    def trials():
        path = tmp_path / "study/sweep.json"
        return json.loads(path.read_text())["trials"] if path.exists() else []

    (tmp_path / "space.toml").write_text(SPACE)
    start = "--set=optimizer.learning_rate=1e-6", "--max-steps=60000", "--run-dir=study"
    command = "apex", "sweep", "--space=space.toml", "--trials=20", "--parallel=2", *start
    first = commands.start(*command)
    wait_until(lambda: len(trials()) >= 11, 900)
    first.kill()
    before, second = trials(), commands.start(*command)
    assert second.wait(1500) == 0, second.output()
    print(first.output(), second.output())

    after = trials()
    assert [trial["number"] for trial in after] == list(range(1, 21))
    assert [t["values"] for t in after[: len(before)]] == [t["values"] for t in before]
    assert all(t in after for t in before if t["state"] != "running")
    failed = [trial for trial in after if trial["state"] == "failed"]
    assert failed == [trial for trial in after if trial["values"]["replay.batch_size"] == 0] != []
    assert {trial["state"] for trial in after} <= {"finished", "pruned", "failed"}
    start, best = (
        next(g for g in groups_in(tmp_path / "study") if any(name in run for run in g["runs"]))
        for name in ("/start/", "/confirm-")
    )
    assert best["mean_return"] > start["mean_return"]
    assert "beat the start" in second.output().replace("not beat", "")
    written = tomllib.loads((tmp_path / "study/best.toml").read_text())
    assert written["optimizer"]["learning_rate"] == best["settings"]["optimizer.learning_rate"]
