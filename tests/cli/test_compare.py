import json

import matplotlib.image
import pytest
from click.testing import CliRunner

from apex_mesh.cli.__main__ import main
from apex_mesh.cli.compare.curves import on_one_grid
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.records import read_history


@pytest.fixture
def write_run(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)

    def write(name, score, *settings, measured=()):
        learner = rig.learner(*settings, folder=name)
        learner.lease.release({})
        folder, status = learner.job.folder, learner.reporter.status("finished")
        rows = [
            status.model_copy(update={"env_steps": 100 * i, "eval_return": score and score * i})
            for i in (1, 2)
        ]
        folder.metrics.write_text("".join(row.model_dump_json() + "\n" for row in rows))
        folder.summary.write_text(
            rows[1].model_copy(update={"best_return": score}).model_dump_json()
        )
        start = json.loads(folder.provenance.read_text()) | {"measured": measured, "settings": {}}
        folder.provenance.write_text(json.dumps(start) + "\n")
        return name

    return write


def compare(*arguments):
    return CliRunner().invoke(main, ["compare", *arguments])


def test_runs_are_grouped_by_all_but_their_seeds(write_run):
    runs = [
        write_run(f"a{seed}", score, f"run.seed={seed}") for seed, score in enumerate([1, 2, 6])
    ]
    runs += [write_run("b $1$ [b]", 9, "agent.gamma=0.5"), write_run("b2", None, "agent.gamma=0.5")]
    first, second = json.loads(compare(*runs, "./a0", "--json").stdout)["groups"]
    assert (len(first["runs"]), first["mean_return"], first["seeds"]) == (3, 3, [0, 1, 2])
    assert first["interval"] == pytest.approx([3 - 6.572, 3 + 6.572], abs=1e-3)
    assert (second["mean_return"], second["interval"], second["returns"]) == (9, None, [9, None])
    assert (first["settings"], second["settings"]) == ({"agent.gamma": 0.99}, {"agent.gamma": 0.5})
    assert matplotlib.image.imread("compare.png").shape[:2] == (540, 1320)
    text = compare(*runs).stdout
    assert ("agent.gamma" in text, "b $1$ [b]" in text, "n_step" in text) == (True, True, False)


def test_what_was_measured_does_not_split_a_group(write_run):
    runs = [write_run(f"r{n}", 1, f"replay.warmup={n}", measured=["replay.warmup"]) for n in (7, 8)]
    assert len(json.loads(compare(*runs, "--json").stdout)["groups"]) == 1


def test_a_groups_curve_has_every_run_at_every_point(write_run, rig):
    histories = [read_history(RunFolder(rig.folder / write_run(f"r{n}", n))) for n in (1, 5)]
    histories = [[row.figures() for row in history] for history in histories]
    where, curves = on_one_grid([histories[0][:1], histories[1]], "env_steps", "eval_return")
    assert (where[[0, -1]].tolist(), curves[:, [0, -1]].tolist()) == ([100, 200], [[1, 1], [5, 10]])


def test_a_folder_that_is_no_run_is_named(write_run):
    answer = compare(write_run("sound", 1), "nowhere")
    assert (answer.exit_code, "nowhere is not a run folder" in answer.output) == (2, True)
