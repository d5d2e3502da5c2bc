"""Finds out whether copies of an env can share a process. Those of libsumo, for one, cannot."""

import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import psutil

from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.batches import at_random
from apex_mesh.common.envs.make import make_copy
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.task import TaskSpec

STEPS, MOST_NUMBERS, SLOW_CLOSE_SECONDS = 24, 2**16, 0.25


def obstacle_to_sharing(env: Any, settings: EnvSettings, task: TaskSpec) -> str | None:
    if psutil.Process().children():
        return "The env starts processes."
    try:
        (second := make_copy(settings)).reset(seed=1)
    except Exception as error:
        return f"A second env failed with {error!r}."
    try:
        if is_disturbed(partial(trace, [env], task), partial(trace, [env, second], task)):
            return "Copies of the env in one process change each other's episodes."
    finally:
        started = time.monotonic()
        second.close()
    return "The env closes slowly." if time.monotonic() - started > SLOW_CLOSE_SECONDS else None


def is_disturbed(alone: Callable[[], Array], in_company: Callable[[], Array]) -> bool:
    """Whether a number that goes the same way alone goes otherwise beside other copies."""
    first = alone()
    if not (differs := (in_company() != first).any(0)).any():
        return False
    steady = np.logical_and.reduce([(alone() == first).all(0) for _ in range(2)])
    return bool((differs & steady).any() and (in_company() != first)[:, steady].any())


def trace(envs: list[Any], task: TaskSpec, count: int = STEPS, seed: int = 0) -> Array:
    """The first copy's rows, as [steps, numbers]."""
    steps = islice(at_random(envs, task, seed), count)
    columns = ([column[0].ravel() for column in rows.values()] for rows in steps)
    return np.array([np.hstack([c[:: 1 + len(c) // MOST_NUMBERS] for c in row]) for row in columns])
