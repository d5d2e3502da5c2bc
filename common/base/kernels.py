"""Compiles functions with numba, and keeps the result on disk where that can be written."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


def kernel(*signature: Any, **options: Any) -> Callable[[F], F]:
    jit: Any = njit

    def compiled(function: F) -> F:
        try:
            return cast(F, jit(*signature, cache=True, **options)(function))
        except RuntimeError:  # numba finds no folder for its cache, as in a read-only container
            return cast(F, jit(*signature, **options)(function))

    return compiled
