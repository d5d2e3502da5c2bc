"""Training from Python. tests/test_examples.py runs it to the end."""

import numpy as np
import pytest

from apex_mesh.cli.local import train
from apex_mesh.common.base.errors import ConfigError
from support.envs import Constant


def test_a_bad_setting_raises_with_the_commands_message(tmp_path):
    with pytest.raises(ConfigError, match=r"Did you mean 'replay\.alpha'"):
        train(Constant, settings={"replay.alpah": np.int64(1)}, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_env_that_actors_could_not_import_is_explained():
    with pytest.raises(ConfigError, match=r"top level of a \.py file"):
        train(lambda: Constant())
    with pytest.raises(ConfigError, match="Pass the class"):
        train(Constant())


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="max_second"):
        train(max_second=1)


def test_a_script_without_a_main_guard_does_not_start_runs_without_end(commands, tmp_path):
    lines = "from apex_mesh.cli.local import train", "def make(): pass", "train(make)"
    (tmp_path / "script.py").write_text("\n".join(lines))
    assert 'if __name__ == "__main__"' in commands.run("python", "script.py", expect=1)
