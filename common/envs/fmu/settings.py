"""The table `[fmu]`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveFloat, ValidationError

from apex_mesh.common.base.errors import ConfigError, unknown
from apex_mesh.common.base.settings import Section

Bounds = tuple[()] | tuple[float, float]


def _as_table(value: Any) -> Any:
    is_list = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return dict.fromkeys(value, ()) if is_list else value


class FmuSettings(Section):
    """What is unset comes from the model description."""

    actions: Annotated[dict[str, Bounds], BeforeValidator(_as_table)] = {}
    observations: tuple[str, ...] = ()
    reward: str | None = None
    step: PositiveFloat | None = None
    duration: PositiveFloat | None = None
    parameters: dict[str, float | tuple[float, float]] = {}
    inputs: str | None = None
    controller: dict[str, str] = {}


def parse_settings(table: dict[str, Any]) -> FmuSettings:
    try:
        return FmuSettings(**table)
    except ValidationError as errors:
        error = errors.errors()[0]
    name = str(error["loc"][0])
    if name not in FmuSettings.model_fields:
        raise unknown("setting in [fmu],", name, FmuSettings.model_fields)
    form = {"actions": "{ valve = [0, 1] }", "parameters": "{ mass = [1, 2] }"}.get(name)
    reason = f"write it as {form}" if form else error["msg"].lower()
    raise ConfigError(f"Bad value {table[name]!r:.80} for fmu.{name}: {reason}.")
