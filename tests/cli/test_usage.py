import tomllib

import pytest
from click.testing import CliRunner

from apex_mesh.cli.__main__ import main
from apex_mesh.common.runs.validation import parse_config
from support.commands import free_port


@pytest.mark.parametrize("command", ["apex", "apex train", "apex-learner", "apex-actor"])
def test_help_does_not_import_torch(commands, command):
    output = commands.run(*command.split(), "--help", PYTHONPROFILEIMPORTTIME="1")
    assert "Usage:" in output
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numba", "numpy"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("apex train --set replay.alpah=1", "Did you mean 'replay.alpha'?"),
        ("apex train --env CartPol-v1", "Did you mean 'CartPole-v1'?"),
        ("apex-learner --agent apexx", "Did you mean 'apex'?"),
        ("apex-actor --redis-host 127.0.0.1:1", "--redis-port"),
        ("apex eval nowhere", "no saved policy"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(commands, tmp_path, command, message):
    (line,) = commands.run(*command.split(), expect=2).splitlines()
    assert message in line
    assert not (tmp_path / "runs").exists()


def test_a_missing_redis_server_comes_with_its_install_command(commands):
    assert "apt-get install redis-server" in commands.run("apex", "train", expect=2, PATH="")


@pytest.mark.parametrize("role", ["apex-actor", "apex-learner", "apex status"])
def test_an_unreachable_redis_is_named(commands, role):
    port = free_port()
    variables = {"APEX_REDIS_HOST": "127.0.0.1", "APEX_REDIS_PORT": str(port)}
    output = commands.run(*role.split(), "--redis-wait=0", expect=1, **variables)
    assert f"Cannot reach Redis at 127.0.0.1:{port}" in output


def test_a_redis_option_on_the_command_line_beats_the_environment(commands, tmp_path):
    url = f"--redis-url=unix://{tmp_path}/none"
    output = commands.run(
        "apex-actor", url, "--redis-wait=0", expect=1, APEX_REDIS_HOST="127.0.0.1"
    )
    assert f"Cannot reach Redis at {tmp_path}/none" in output


def test_presets_are_listed_and_printed_as_config_files():
    assert "LunarLander-v3" in CliRunner().invoke(main, ["presets"]).output
    printed = CliRunner().invoke(main, ["presets", "paper"]).output
    assert parse_config(tomllib.loads(printed)).replay.batch_size == 512
