"""Gymnasium spaces: their parts, and a form as plain data, so that a policy needs no env."""

import json
import shlex
from collections.abc import Iterator
from math import prod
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
            sizes = {"n": int(space.n), "start": int(space.start)}
            return {"type": "Discrete", **sizes, **_unusual_dtype(space)}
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


def require_supported(observations: Space[Any]) -> None:
    """A part that no network could read, such as text, is refused with the way to drop it."""
    faults = {}
    for key, part in members_of(observations).items():
        try:
            describe(part)
        except ConfigError:
            faults[key] = part
    kept = [key for key in members_of(observations) if key not in faults]
    if faults and kept:
        key, part = next(iter(faults.items()))
        arguments = f"kwargs={{filter_keys={json.dumps(kept)}}}"
        wrapper = f'{{id="gymnasium.wrappers:FilterObservation", {arguments}}}'
        raise ConfigError(
            f"The observation's part {key!r} is a {type(part).__name__}, and networks take only "
            f"numbers. To drop it, add: --set {shlex.quote(f'env.wrappers=[{wrapper}]')}"
        )
    describe(observations)


def rebuild(data: dict[str, Any]) -> Space[Any]:
    match data["type"]:
        case "Box":
            return spaces.Box(data["low"], data["high"], dtype=data["low"].dtype)
        case "Discrete":
            return spaces.Discrete(**{key: data[key] for key in data.keys() - {"type"}})
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], data["nvec"].dtype, start=data["start"])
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
        for key, part in members_of(space).items():
            yield from parts_of(part, value[key], f"{name}[{key!r}]")
    elif (array := np.asarray(value)).shape != space.shape:
        raise ConfigError(f"{name} has shape {array.shape}, but its space has {space.shape}.")
    else:
        yield name, space, array


def members_of(space: Space[Any]) -> dict[Any, Space[Any]]:
    """Those of a Dict by key, or of a Tuple by index. Any other space has none."""
    if isinstance(space, spaces.Dict):
        return space.spaces
    return dict(enumerate(space)) if isinstance(space, spaces.Tuple) else {}


def leaves_of(space: Space[Any], name: str = "") -> Iterator[tuple[str, Any]]:
    """The spaces of the arrays in a value, in order, with names such as `action.valves.0`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield name, space
    for key, part in members_of(space).items():
        yield from leaves_of(part, f"{name}.{key}")


def nested(space: Space[Any], leaves: Iterator[Any]) -> Any:
    """A value in the structure of `space`, from its arrays in order."""
    if isinstance(space, spaces.Dict):
        return {key: nested(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(part, leaves) for part in space)
    return next(leaves)


def choice_counts(space: Space[Any]) -> Array:
    """The number of choices in each discrete part of a space, in order."""
    counts: list[int] = []
    for _, leaf in leaves_of(space):
        match leaf:
            case spaces.Discrete():
                counts.append(int(leaf.n))
            case spaces.MultiDiscrete():
                counts += leaf.nvec.ravel().tolist()
            case spaces.MultiBinary():
                counts += [2] * prod(leaf.shape)
    return np.array(counts, np.int64)


def _unusual_dtype(space: Space[Any]) -> dict[str, str]:
    return {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}
