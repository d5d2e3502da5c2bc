"""Settings as users write them (TOML files, `--set` pairs), as nested tables not yet checked."""

import ast
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time
from pathlib import Path
from typing import Any

import tomli_w

from apex_mesh.common.base.errors import ConfigError, read_text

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
        is_word = isinstance(value, date | time) or value != value  # no setting can be NaN
        return text if is_word else value
    # Python's spellings count too: kept as text, `False` would reach an env as a true value.
    with suppress(ValueError, SyntaxError):
        value, nodes = ast.literal_eval(text), ast.walk(ast.parse(text))
        if any(isinstance(node, ast.Constant) and node.value is None for node in nodes):
            raise ConfigError("A setting cannot be None. Leave it out to get its default.")
        return list(value) if isinstance(value, tuple) else value
    return text


def nest(dotted_key: str, value: Any) -> Tables:
    """The table `fmu` is the arguments of an env that is one."""
    first, *rest = dotted_key.split(".")
    for name in reversed([*(["env", "kwargs"] if first == "fmu" else [first]), *rest]):
        value = {name: value}
    return dict(value)


def flatten(tables: Tables) -> dict[str, Any]:
    """`{"replay": {"alpha": 0.5}}` as `{"replay.alpha": 0.5}`."""
    flat: dict[str, Any] = {}
    for name, value in tables.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": inner for key, inner in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def merge(*layers: Tables) -> Tables:
    """Lay tables over each other, key by key. Later layers win."""
    merged: Tables = {}
    for layer in layers:
        for key, value in layer.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def write_toml(path: Path, tables: Tables) -> None:
    try:
        path.write_text(tomli_w.dumps(tables), encoding="utf-8")
    except TypeError as error:
        raise ConfigError(
            f"Settings are numbers, text, booleans, lists and tables. {error}."
        ) from None
