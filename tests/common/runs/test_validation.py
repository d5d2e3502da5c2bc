import re

import pytest

from apex_mesh.common.agents import AGENTS
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.tables import merge, nest, parse_assignment, read_toml
from apex_mesh.common.runs.presets import presets_of
from apex_mesh.common.runs.validation import parse_config


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("3", 3),
        (" 1e-3 ", 0.001),
        (".5", 0.5),
        ("1_000", 1000),
        ("false", False),
        ("False", False),
        ("[64, 32]", [64, 32]),
        ("64,32", [64, 32]),
        ("4x4", "4x4"),
        ("a=b c", "a=b c"),
        ("'7'", "7"),
        ("2024-01-02", "2024-01-02"),
        ("", ""),
    ],
)
def test_values_are_read_as_people_type_them(typed, value):
    found = parse_assignment(f"env.kwargs.x ={typed}")["env"]["kwargs"]["x"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("replay.batchsize=1", "Did you mean 'replay.batch_size'"),
        ("replya.alpha=1", "Did you mean 'replay.alpha'"),
        ("agent.gama=1", "Did you mean 'agent.gamma'"),
        ("gamma=1", "Did you mean 'agent.gamma'"),
        ("agent.learning_rate=1", "Did you mean 'optimizer.learning_rate'"),
        ("agent.gamma=1.5", "1.5 for agent.gamma: input should be less than or equal to 1"),
        ("replay.alpha=nan", "replay.alpha"),
        ("replay.batch_size=many", "'many' for replay.batch_size"),
        ("network.hidden=64", "a list"),
        ("optimizer.name=adamm", "'adam'"),
        ("agent.name=apx", "Did you mean 'apex'"),
        ("replay.warmup=999999999", "must not exceed capacity"),
        ("env=CartPole-v1", "such as env.id"),
        ("agent=apex", "agent.name"),
        ("replay.alpha", "section.key=value"),
        ("env.kwargs.x=None", "cannot be None"),
        ("env.kwargs.x=[1, None]", "cannot be None"),
    ],
)
def test_a_mistake_is_named(assignment, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        parse_config(parse_assignment(assignment))


def test_later_layers_win_key_by_key():
    first = {"a": {"b": 1, "c": 2}}
    assert merge(first, nest("a.b", 3)) == {"a": {"b": 3, "c": 2}}
    assert first == {"a": {"b": 1, "c": 2}}


def test_a_file_from_a_windows_editor_reads_like_any_other(tmp_path):
    path = tmp_path / "é x.toml"
    path.write_bytes(b"\xef\xbb\xbf[replay] \r\n\r\n  alpha = 0.5\r\n")
    assert read_toml(path) == {"replay": {"alpha": 0.5}}


@pytest.mark.parametrize(
    ("content", "message"), [("a = 1".encode("utf-16"), "UTF-8"), (b"\na = = 1", "line 2")]
)
def test_an_unreadable_file_is_explained(tmp_path, content, message):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        read_toml(tmp_path / "a.toml")


@pytest.mark.parametrize("agent", AGENTS)
def test_every_preset_is_valid_and_survives_plain_data(agent):
    presets = presets_of(agent)
    published = {"rainbow": ["canonical"], "sac": [], "ppo": []}.get(agent, ["paper"])
    assert {"vector", "grid", "pixels", *published} <= presets.keys()
    for preset in presets.values():
        config = parse_config(merge(preset.settings, nest("agent.name", agent)))
        assert parse_config(config.to_tables()) == config
