"""Finds out whether two copies of an env share their state, as those of libsumo do."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from apex_mesh.common.envs.gym_api import Env, five_values
from apex_mesh.common.envs.masks import find_mask
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.protocol.wire import Array

STEPS, MOST_NUMBERS = 24, 2**16


def share_state(env: Env, twin: Env, task: TaskSpec) -> bool:
    """Whether some number that goes the same way each time alone goes otherwise beside a twin."""
    first, *others = (_trace(env, task, None) for _ in range(3))
    steady = np.logical_and.reduce([(first == other).all(0) for other in others])
    return all((_trace(env, task, twin) != first)[:, steady].any() for _ in range(2))


def _trace(env: Env, task: TaskSpec, twin: Env | None) -> Array:
    """[steps, numbers]. Copies may share the global generators, which does them no harm."""
    random.seed(0)
    np.random.seed(0)
    own, beside, rows = _play(env, task, 0), twin and _play(twin, task, 1), []
    for _ in range(STEPS):
        rows.append(next(own))
        if beside:
            with _generators_kept():
                next(beside)
    return np.array(rows)


def _play(env: Env, task: TaskSpec, seed: int) -> Iterator[Array]:
    """Each observation, with its reward and whether it is the last."""
    rng, row = np.random.default_rng(seed), task.blank_step(1)
    (observation, info), reward, over = env.reset(seed=seed), 0.0, False
    while True:
        task.observe(row, 0, observation, info)
        seen = row["obs"].ravel()
        yield np.append(seen[:: 1 + len(seen) // MOST_NUMBERS], [reward, over])
        if over:
            (observation, info), reward, over = env.reset(seed=seed), 0.0, False
        else:
            action = task.actions.random(find_mask(observation, info), rng)
            observation, reward, terminal, timeout, info = five_values(env.step(action))
            over = terminal or timeout


@contextmanager
def _generators_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    yield
    random.setstate(python)
    np.random.set_state(numpy)
