"""Turns tables of settings into a checked `Config`, or says which setting is wrong."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from apex_mesh.common.agents import agent_class, require_known
from apex_mesh.common.base.errors import ConfigError, unknown
from apex_mesh.common.base.settings import AgentSettings, Config
from apex_mesh.common.base.tables import Tables, merge, nest

RETIRED = "novelty_bonus"
"""Configs of format 2 have it."""


def config_class(agent: str) -> type[Config[Any]]:
    return Config[agent_class(agent).Settings]  # type: ignore[misc, return-value]


class Conflict(ConfigError):
    """Settings that are each valid do not go together."""


def parse_config(tables: Tables) -> Config[Any]:
    name = _agent_name(tables)
    own = merge(tables, nest("agent.name", name))
    if RETIRED not in agent_class(name).Settings.model_fields:
        own["agent"] = {key: value for key, value in own["agent"].items() if key != RETIRED}
    return _validate(config_class(name), own)


def parse_identity(tables: Tables, *more: str) -> Config[AgentSettings]:
    """Only `run`, `env` and `more` sections. Unlike `parse_config`, it loads no torch."""
    named = {section: tables[section] for section in ("run", "env", *more) if section in tables}
    return _validate(Config[AgentSettings], named | {"agent": {"name": _agent_name(tables)}})


def _agent_name(tables: Tables) -> str:
    if not isinstance(agent := tables.get("agent", {}), dict):
        raise ConfigError("'agent' is a section. Name the algorithm in agent.name.")
    require_known(name := str(agent.get("name", AgentSettings().name)))
    return name


def settings_of(model: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    """Each setting's dotted name and field."""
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
    if error["type"] == "model_type" and "." not in key:
        example = next(name for name in names if name.startswith(f"{key}."))
        raise ConfigError(f"{key!r} is a section. Set a key in it, such as {example}.")
    if error["type"] == "value_error" and "." in key:
        raise ConfigError(f"Bad value for {key}: {error['ctx']['error']}.")
    if error["type"] == "value_error":
        raise Conflict(f"Bad settings in [{key}]: {error['ctx']['error']}.")
    example = '["module:Class"]' if key == "env.wrappers" else "[64, 64]"
    reason = error["msg"].replace("a valid tuple", f"a list, such as {example}")
    raise ConfigError(f"Bad value {value!r} for {key}: {reason[0].lower()}{reason[1:]}.")


def with_changes(config: Config[Any], changes: Tables) -> Config[Any]:
    return parse_config(merge(config.to_tables(), changes))


def default_folder(asked: Tables, run_name: str) -> Path:
    config = parse_identity(asked)
    return _under_runs(run_name, config.agent.name, config.env.id, config.run.seed)


def study_folder(kind: str, asked: Tables) -> Path:
    """For a command that starts runs, and so does not know which agent they will choose."""
    config = parse_identity(asked)
    agent = [config.agent.name] * ("name" in asked.get("agent", {}))
    return _under_runs(kind, *agent, config.env.id, config.run.seed)


def _under_runs(*words: object) -> Path:
    return Path("runs", re.sub(r"[^\w.-]", "_", "-".join(map(str, words))))
