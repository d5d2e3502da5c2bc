"""An FMU's variables by name, and the reading and writing of several at once."""

import ctypes
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import inf, prod
from typing import Any, NamedTuple

from fmpy.fmi1 import FMICallException

from apex_mesh.common.base.errors import unknown

WARNING = 1
"""Any higher status is a failure."""


class Variable(NamedTuple):
    """With what its declared type says, where it says nothing itself."""

    name: str
    reference: int
    type: str
    causality: str
    unit: str
    low: float
    high: float
    size: int
    choices: tuple[int, ...]
    """The values of a boolean or an enumeration."""
    is_settable: bool
    """Whether it takes a start value."""

    @property
    def is_real(self) -> bool:
        return self.type.startswith(("Real", "Float"))

    @property
    def entries(self) -> list[str]:
        """A name for each of its numbers."""
        return [self.name] if self.size == 1 else [f"{self.name}[{n}]" for n in range(self.size)]


class Variables(dict[str, Variable]):
    """Those that hold numbers."""

    def __init__(self, description: Any) -> None:
        for own in description.modelVariables:
            if own.type not in ("String", "Binary", "Clock"):
                for name in own.name, *(alias.name for alias in own.aliases):
                    self[name] = _variable(name, own)

    def __missing__(self, name: str) -> Variable:
        raise unknown("variable of the FMU,", name, self, nearest=3)

    def of(self, causality: str) -> list[Variable]:
        return [own for own in self.values() if own.causality == causality]


def _variable(name: str, own: Any) -> Variable:
    def said(attribute: str, otherwise: Any) -> Any:
        return getattr(own, attribute) or getattr(own.declaredType, attribute, None) or otherwise

    items = getattr(own.declaredType, "items", None) or []
    choices = (0, 1) if own.type == "Boolean" else tuple(sorted(int(item.value) for item in items))
    ends = (choices[0], choices[-1]) if choices else (-inf, inf)
    low, high = float(said("min", ends[0])), float(said("max", ends[1]))
    is_settable = own.start is not None and own.variability != "constant"
    return Variable(
        *(name, own.valueReference, own.type, own.causality, said("unit", ""), low, high),
        size=prod(own.shape or ()),
        choices=tuple(value for value in choices if low <= value <= high),
        is_settable=is_settable,
    )


class Port:
    """Reads or writes the same variables in each step, with one call for each of their types.

    It calls the library itself, as FMPy's own methods build new arrays every time.
    """

    def __init__(self, unit: Any, version: int, verb: str, variables: Iterable[Variable]) -> None:
        self._unit, self._calls = unit, list[tuple[Any, tuple[Any, ...], Any, list[str]]]()
        for kind, group in groupby(
            sorted(variables, key=lambda own: own.type), lambda own: own.type
        ):
            own, kind = (
                list(group),
                kind.replace("Enumeration", "Integer" if version == 2 else "Int64"),
            )
            function = getattr(unit.dll, f"fmi{version}{verb}{kind}")
            names = [entry for variable in own for entry in variable.entries]
            references = (ctypes.c_uint * len(own))(*(variable.reference for variable in own))
            values = (function.argtypes[3]._type_ * len(names))()
            arguments = references, len(own), values, *[len(names)] * (version == 3)
            self._calls.append((function, arguments, values, names))

    def read(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for function, arguments, values, names in self._calls:
            if (status := function(self._unit.component, *arguments)) > WARNING:
                raise FMICallException(function.__name__, status)
            found.update(zip(names, values[:]))  # noqa: B905
        return found

    def write(self, given: dict[str, float]) -> None:
        """Those for whole numbers must be `int`."""
        for function, arguments, values, names in self._calls:
            values[:] = [given[name] for name in names]
            if (status := function(self._unit.component, *arguments)) > WARNING:
                raise FMICallException(function.__name__, status)


def entries_of(variables: Sequence[Variable]) -> list[str]:
    return [entry for variable in variables for entry in variable.entries]
