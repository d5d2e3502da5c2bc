"""The settings that a sweep varies, from the user's TOML file."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, StrictFloat, StrictInt, ValidationError, model_validator

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.tables import Tables, merge, nest, read_toml
from apex_mesh.common.runs.validation import Conflict, parse_config

FORMS = "Write a list of choices, or a range such as { low = 1e-4, high = 1e-2, log = true }."


class Range(BaseModel):
    """Both ends are included. It holds whole numbers if both are."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    low: StrictInt | StrictFloat
    high: StrictInt | StrictFloat
    log: bool = False

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above 0")
        return self


Space = dict[str, Range | list[Any]]


def read_space(path: Path) -> Space:
    space: Space = {}
    for key, values in _entries(read_toml(path)):
        if key == "run.seed" or key.startswith("stop."):
            raise ConfigError(f"A sweep cannot vary {key}: its trials would not be comparable.")
        if key in space:
            raise ConfigError(f"{path} names {key} twice.")
        space[key] = _parse(key, values)
    if not space:
        raise ConfigError(f"{path} names no setting to vary. {FORMS}")
    return space


def _entries(tables: Tables, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A table that holds `low` or `high` as a number is a range, and any other holds settings."""
    for name, value in tables.items():
        if not isinstance(value, dict) or any(
            isinstance(value.get(end), int | float) for end in ("low", "high")
        ):
            yield prefix + name, value
        elif value.keys() == {"choices"}:
            yield prefix + name, value["choices"]
        else:
            yield from _entries(value, f"{prefix}{name}.")


def _parse(key: str, values: Any) -> Range | list[Any]:
    if isinstance(values, list) and values:
        return values
    if not isinstance(values, dict):
        raise ConfigError(f"The space gives {key} the value {values!r}. {FORMS}")
    try:
        return Range.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
    reason = error.get("ctx", {}).get("error") or f"{error['loc'][0]}: {error['msg'].lower()}"
    raise ConfigError(f"The range of {key} is wrong ({reason}). {FORMS}")


def with_values(settings: Tables, values: dict[str, Any]) -> Tables:
    return merge(settings, *(nest(key, value) for key, value in values.items()))


def require_usable(space: Space, settings: Tables) -> None:
    """Refuses a setting that is unknown, or that takes none of its values."""
    for key, values in space.items():
        errors, tried = [], values if isinstance(values, list) else [values.low, values.high]
        for value in tried:
            try:
                with suppress(Conflict):  # the preset, or another value of the trial, may settle it
                    parse_config(with_values(settings, {key: value}))
            except ConfigError as error:
                errors.append(error)
        if len(errors) == len(tried):
            raise errors[0]
        if isinstance(values, Range) and repr(tried) == "[0, 1]":
            raise ConfigError(f"The range of {key} holds only 0 and 1. Write low = 0.0, or a list.")
