"""Training from Python. tests/test_examples.py runs it to the end."""

import threading

import numpy as np
import pytest

from apex_mesh import evaluate, train
from apex_mesh.cli.naming import as_setting
from apex_mesh.common.base.errors import ConfigError
from support.commands import read_summary
from support.envs import Constant


def test_a_bad_setting_raises_with_the_commands_message(tmp_path):
    with pytest.raises(ConfigError, match=r"Did you mean 'replay\.alpha'"):
        train(Constant, settings={"replay.alpah": np.int64(1)}, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_lambda_and_a_config_file_train_and_no_code_is_stored(tmp_path):
    (config := tmp_path / "mine.toml").write_text("[stop]\nmax_updates = 3\n[replay]\nwarmup = 50")
    pay = 0.123456789
    run = train(lambda: Constant(pay=pay), config=config, run_dir=tmp_path / "run")
    assert read_summary(run)["updates"] == 3
    assert evaluate(run, 1)["mean_return"] == pytest.approx(5 * pay)
    assert evaluate(run, 1, env=lambda: Constant(pay=2))["mean_return"] == 10
    pickled = b"cloudpickle.cloudpickle", b"_make_function"
    assert not [p for p in run.rglob("*.*") if any(mark in p.read_bytes() for mark in pickled)]


def test_what_has_no_name_is_known_by_its_code_and_its_data():
    def paying(pay):
        return lambda: Constant(pay=pay)

    assert as_setting(paying(1)) == as_setting(paying(1)) != as_setting(paying(2))


def test_an_env_that_actors_could_not_make_is_explained():
    with pytest.raises(ConfigError, match="cannot be sent to another process"):
        train(lambda lock=threading.Lock(): Constant())  # noqa: B008
    with pytest.raises(ConfigError, match="Pass the class"):
        train(Constant())


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="max_second"):
        train(max_second=1)


def test_a_script_without_a_main_guard_does_not_start_runs_without_end(commands, tmp_path):
    lines = "from apex_mesh.cli.local import train", "def make(): pass", "train(make)"
    (tmp_path / "script.py").write_text("\n".join(lines))
    assert 'if __name__ == "__main__"' in commands.run("python", "script.py", expect=1)
