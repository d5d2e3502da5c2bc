import json

import matplotlib.image
import numpy as np
import pytest
from click.testing import CliRunner

from apex_mesh.cli.__main__ import main
from support.parts import wait_until

BLUE, ORANGE = (31, 119, 180), (255, 127, 14)


@pytest.fixture
def write_run(rig):
    learner = rig.learner()
    template = json.loads(wait_until(lambda: learner.step() or rig.broker.get("status")))

    def write(name, scores, tail="", **more):
        (rig.folder / name).mkdir()
        rows = (
            template | {"env_steps": 100 * i, "train_seconds": i, "eval_return": score} | more
            for i, score in enumerate(scores)
        )
        text = "".join(json.dumps(row) + "\n" for row in rows) + tail
        (rig.folder / name / "metrics.jsonl").write_text(text)
        return str(rig.folder / name)

    return write


def test_each_run_gets_a_curve(write_run, tmp_path):
    low = write_run(r"lów $\bad$", [None, 1, 2, 2], tail='{"half a row')
    runs = low, write_run("high", [None, 8, 9, 9]), write_run("empty", [])
    answer = CliRunner().invoke(main, ["plot", *runs, f"--output={tmp_path}/curves.png"])
    assert answer.exit_code == 0, answer.output
    pixels = (matplotlib.image.imread(tmp_path / "curves.png")[..., :3] * 255).round()
    first, second = (np.nonzero((pixels == colour).all(axis=2))[0] for colour in (BLUE, ORANGE))
    assert np.median(first) > len(pixels) / 2 > np.median(second)  # rows count from the top


def test_bad_input_is_named(write_run, tmp_path):
    for arguments, message in [
        ([str(tmp_path / "nowhere")], "nowhere/metrics.jsonl"),
        ([write_run("damaged", [1], tail="junk\n")], "Line 2"),
        ([write_run("sound", [1]), f"--output={tmp_path}/no/such.png"], "Cannot write"),
    ]:
        answer = CliRunner().invoke(main, ["plot", *arguments])
        assert answer.exit_code == 2
        assert message in answer.output


def test_the_controller_is_a_line_and_each_number_in_info_a_row(write_run, monkeypatch):
    monkeypatch.setattr(
        "apex_mesh.cli.plot.save_picture", lambda picture, *_: drawn.append(picture)
    )
    info, drawn = {r"cost in $\ {}/h$": {"sum": 6, "mean": 2, "last": 1}}, []
    CliRunner().invoke(main, ["plot", write_run("a", [1, 2], controller_return=7, eval_info=info)])
    drawn[0].canvas.draw()
    returns, _, *kinds = drawn[0].axes
    assert list(returns.lines[-1].get_ydata()) == [7, 7]
    assert [axes.lines[0].get_ydata()[0] for axes in kinds] == [6, 2, 1]
