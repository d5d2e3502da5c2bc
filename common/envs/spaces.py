"""Gymnasium spaces as plain data, so that a saved policy opens without its env."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.protocol.wire import Array


def describe(space: Space[Any]) -> dict[str, Any]:
    match space:
        case spaces.Box():
            return {"type": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "shape": [int(size) for size in space.shape]}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe(part) for part in space]}
        case spaces.Dict():
            return {"type": "Dict", "parts": [[key, describe(part)] for key, part in space.items()]}
    raise ConfigError(
        f"{type(space).__name__} spaces are not supported. Use Box, Discrete, MultiDiscrete, "
        "MultiBinary, or a Tuple or Dict of them."
    )


def rebuild(data: dict[str, Any]) -> Space[Any]:
    match data["type"]:
        case "Box":
            return spaces.Box(data["low"], data["high"], dtype=data["low"].dtype)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"])
        case "Tuple":
            return spaces.Tuple(map(rebuild, data["parts"]))
        case "Dict":
            return spaces.Dict([(key, rebuild(part)) for key, part in data["parts"]])
    raise ValueError(f"unknown space {data['type']!r}")


def parts_of(
    space: Space[Any], value: Any, name: str = "The observation"
) -> Iterator[tuple[str, Space[Any], Array]]:
    """Each array in a value, with its name and its space. Refuses one absent or misshapen."""
    if isinstance(space, spaces.Dict) and (absent := space.keys() - set(value)):
        raise ConfigError(f"{name} lacks the key {min(absent)!r}.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from parts_of(part, value[key], f"{name}[{key!r}]")
    elif (array := np.asarray(value)).shape != space.shape:
        raise ConfigError(f"{name} has shape {array.shape}, but its space has {space.shape}.")
    else:
        yield name, space, array
