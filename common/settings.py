"""Turns what users write (TOML files, `--set` pairs) into a checked `Config`."""

import ast
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, time
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from apex_mesh.common.agents import agent_class
from apex_mesh.common.config import AgentSettings, Config
from apex_mesh.common.errors import ConfigError, read_text, unknown

Tables = dict[str, Any]
MOST_FILE_BYTES = 2**25


def read_toml(path: Path) -> Tables:
    try:
        return tomllib.loads(read_text(path, MOST_FILE_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"Cannot read {path}: {error}") from None


def parse_assignment(text: str) -> Tables:
    """`replay.alpha=0.5` as `{"replay": {"alpha": 0.5}}`."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise ConfigError(f"--set takes section.key=value, not {text!r}.")
    return nest(key, _parse_value(value))


def parse_assignments(texts: Iterable[str]) -> Tables:
    return merge(*map(parse_assignment, texts))


def _parse_value(text: str) -> Any:
    with suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}")["value"]
        return text if isinstance(value, date | time) else value
    # Python's spellings count too: kept as text, `False` would reach an env as a true value.
    with suppress(ValueError, SyntaxError):
        value, nodes = ast.literal_eval(text), ast.walk(ast.parse(text))
        if any(isinstance(node, ast.Constant) and node.value is None for node in nodes):
            raise ConfigError("A setting cannot be None. Leave it out to get its default.")
        return list(value) if isinstance(value, tuple) else value
    return text


def nest(dotted_key: str, value: Any) -> Tables:
    name, _, rest = dotted_key.partition(".")
    return {name: nest(rest, value) if rest else value}


def merge(*layers: Tables) -> Tables:
    """Lay tables over each other, key by key. Later layers win."""
    merged: Tables = {}
    for layer in layers:
        for key, value in layer.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def config_class(agent: str) -> type[Config[Any]]:
    return Config[agent_class(agent).Settings]  # type: ignore[misc, return-value]


def parse_config(tables: Tables) -> Config[Any]:
    tables = merge({"agent": AgentSettings().model_dump()}, tables)
    if not isinstance(tables["agent"], dict):
        raise ConfigError("'agent' is a section. Name the algorithm in agent.name.")
    return _validate(config_class(str(tables["agent"]["name"])), tables)


def settings_of(model: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    """Each setting's dotted name and description."""
    for section, holder in model.model_fields.items():
        assert holder.annotation is not None
        for name, field in holder.annotation.model_fields.items():
            yield f"{section}.{name}", field


def _validate(model: type[Config[Any]], tables: Tables) -> Config[Any]:
    try:
        return model.model_validate(tables)
    except ValidationError as errors:
        error = errors.errors()[0]
    key, value = ".".join(map(str, error["loc"])), error["input"]
    names = [name for name, _ in settings_of(model)]
    if error["type"] == "extra_forbidden":
        if isinstance(value, dict) and value:  # a misspelt section: name a whole key in it
            key = f"{key}.{next(iter(value))}"
        elsewhere = [name for name in names if name.endswith("." + key.rpartition(".")[2])]
        if len(elsewhere) == 1:
            raise ConfigError(f"Unknown setting {key!r}. Did you mean {elsewhere[0]!r}?")
        raise unknown("setting", key, names)
    if error["type"] == "model_type":
        example = next(name for name in names if name.startswith(f"{key}."))
        raise ConfigError(f"{key!r} is a section. Set a key in it, such as {example}.")
    if error["type"] == "value_error" and "." in key:
        raise ConfigError(f"Bad value for {key}: {error['ctx']['error']}.")
    if error["type"] == "value_error":
        raise ConfigError(f"Bad settings in [{key}]: {error['ctx']['error']}.")
    reason = error["msg"].replace("a valid tuple", "a list, such as [64, 64]")
    raise ConfigError(f"Bad value {value!r} for {key}: {reason[0].lower()}{reason[1:]}.")
