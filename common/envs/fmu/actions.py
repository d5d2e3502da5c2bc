"""The action space that some inputs of an FMU make, and its values in the FMU's own terms."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np
from gymnasium import spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.fmu.settings import Bounds
from apex_mesh.common.envs.fmu.variables import Variable, entries_of

MOST_CHOICES = 32
"""An integer with more values is learned as a quantity."""


def bounded(variable: Variable, bounds: Bounds) -> Variable:
    """A boolean, an enumeration or an integer with few values has `choices`."""
    name, (low, high) = variable.name, bounds or (variable.low, variable.high)
    if variable.causality != "input":
        raise ConfigError(
            f"An action must be an input of the FMU, and {name!r} is {variable.causality}."
        )
    if not (isfinite(low) and isfinite(high) and low < high):
        raise ConfigError(
            f"The action {name!r} needs bounds, the lower first, as in {name} = [0, 1]."
        )
    if low < variable.low or high > variable.high:
        raise ConfigError(f"The FMU takes {name!r} from {variable.low:g} to {variable.high:g}.")
    choices = tuple(value for value in variable.choices if low <= value <= high)
    if not (variable.is_real or choices or high - low >= MOST_CHOICES):
        choices = tuple(range(int(np.ceil(low)), int(high) + 1))
    return variable._replace(low=low, high=high, choices=choices)


class FmuActions:
    """Real inputs make a `Box`, and discrete ones a `Discrete` or a `MultiDiscrete`. A mix of them
    makes a `Dict` by name. Choices keep their values, unless those have gaps.
    """

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables, self.names = variables, entries_of(variables)
        self._each = each = [own for own in variables for _ in range(own.size)]
        self._is_real, self.space = all(own.is_real for own in each), _space(each)
        if self.space is None:
            self.space = spaces.Dict(
                [(n, _space([own])) for n, own in zip(self.names, each, strict=True)]
            )

    def for_unit(self, action: Any) -> dict[str, float]:
        if self._is_real and type(action) is np.ndarray:
            return dict(zip(self.names, action.ravel().tolist(), strict=True))
        parts = [action[name] for name in self.names] if isinstance(action, dict) else [action]
        values = zip(self.names, self._each, np.hstack(parts).tolist(), strict=True)
        return {
            name: own.choices[int(value) - _first(own)]
            if own.choices
            else value
            if own.is_real
            else round(value)
            for name, own, value in values
        }

    def from_unit(self, values: Sequence[float]) -> Any:
        numbers = [
            _first(own) + int(abs(np.array(own.choices) - value).argmin())
            if own.choices
            else value
            if own.is_real
            else round(value)
            for own, value in zip(self._each, values, strict=True)
        ]
        return (
            dict(zip(self.names, numbers, strict=True))
            if isinstance(self.space, spaces.Dict)
            else numbers
        )


def _first(variable: Variable) -> int:
    choices = variable.choices
    return choices[0] if choices[-1] - choices[0] + 1 == len(choices) else 0


def _space(each: Sequence[Variable]) -> Any:
    """None for a mix."""
    if all(own.choices for own in each):
        counts, starts = [len(own.choices) for own in each], list(map(_first, each))
        is_one = len(each) == 1
        return (
            spaces.Discrete(counts[0], start=starts[0])
            if is_one
            else spaces.MultiDiscrete(counts, start=starts)
        )
    if any(own.choices for own in each) or len({own.is_real for own in each}) > 1:
        return None
    low, high = np.array(
        [(own.low, own.high) for own in each], np.float32 if each[0].is_real else int
    ).T
    return spaces.Box(low, high, dtype=low.dtype.type)
