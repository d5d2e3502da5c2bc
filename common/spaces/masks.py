"""Finds an env's action mask, and reads it as a flag for each choice of each part."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.structure import choice_counts, members_of

MASK, MASK_METHOD = "action_mask", "action_masks"
FREE = 2
"""In Gymnasium's mask for MultiBinary, 0 and 1 force that value, and this allows both."""


def find_mask(observation: Any, info: dict[str, Any]) -> Any:
    if isinstance(observation, dict) and MASK in observation:
        return observation[MASK]
    return info.get(MASK)


def flags_of(space: Space[Any], mask: Any, name: str = "The action mask") -> Array:
    """`mask` is what `space.sample` takes, or the flags end to end. None allows everything."""
    if (members := members_of(space)) and _is_nested(mask):
        masks = dict(mask if isinstance(mask, Mapping) else enumerate(mask))
        if strays := [key for key in masks if key not in members]:
            raise ConfigError(f"{name} has the part {strays[0]!r}, and not only {list(members)}.")
        return np.concatenate(
            [flags_of(part, masks.get(key), f"{name}[{key!r}]") for key, part in members.items()]
        )
    count = int(choice_counts(space).sum())
    if mask is None:
        return np.ones(count, bool)
    values = end_to_end(mask)
    if isinstance(space, spaces.MultiBinary) and 2 * len(values) == count:
        if values.dtype == bool:
            raise ConfigError(
                f"{name} has one boolean for each switch, which could mean forced or allowed. "
                f"Give integers: 0 to force off, 1 to force on, and {FREE} to allow both."
            )
        return np.stack([values != 1, values != 0], axis=1).ravel()
    if len(values) != count:
        raise ConfigError(f"{name} has {len(values)} flags, and {space} has {count} choices.")
    return values.astype(bool)


def _is_nested(mask: Any) -> bool:
    if isinstance(mask, list | tuple):
        return not all(map(np.isscalar, mask))
    return isinstance(mask, Mapping)


def end_to_end(mask: Any) -> Array:
    return np.concatenate(list(map(end_to_end, mask))) if _is_nested(mask) else np.ravel(mask)
