"""Chooses the batch that steps an env's kind."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.atari import AtariBatch, is_atari, shows_atari_frames
from apex_mesh.common.envs.batch import EnvBatch, RandomController, Start
from apex_mesh.common.envs.gym_api import Env
from apex_mesh.common.envs.lookup import BUILT_IN, find_env
from apex_mesh.common.envs.loop import LoopBatch
from apex_mesh.common.envs.make import as_single_env, make_copy, make_own, open_parameters
from apex_mesh.common.envs.native import NativeBatch
from apex_mesh.common.envs.parallel import ParallelBatch
from apex_mesh.common.envs.vector import Vector, VectorBatch, autoreset_mode
from apex_mesh.common.protocol.wire import Arrays
from apex_mesh.common.spaces.task import TaskSpec


def make_batch(settings: EnvSettings, task: TaskSpec, size: int, singly: bool = False) -> EnvBatch:
    """Copies in this very process. Made `singly`, each plays the episodes of a plain loop."""
    singly |= task.needs_a_loop or settings.renew
    if isinstance(spec := find_env(settings.id), EnvSpec) and not singly:
        if shows_atari_frames(spec, settings) and not settings.wrappers:
            return AtariBatch(spec, settings, task, size)
        if native := _native(spec, settings, task, size):
            return _vector_batch(native, task, masks_fit=spec.id in BUILT_IN)
    if task.vector_size and not singly:
        _require_same_rows(as_single_env(own := make_own(settings, size), settings), settings, task)
        if own.num_envs == size:
            return _vector_batch(own, task, masks_fit=False)
        own.close()
    envs = [make_copy(settings) for _ in range(size)]
    _require_same_rows(as_single_env(envs[0], settings), settings, task)
    return loop_over(envs, task, partial(make_copy, settings) if settings.renew else None)


def loop_over(
    envs: list[Any], task: TaskSpec, make_anew: Callable[[], Any] | None = None
) -> LoopBatch:
    return (ParallelBatch if task.agents else LoopBatch)(envs, task, make_anew)


def at_random(envs: list[Any], task: TaskSpec, first_seed: int = 0) -> Iterator[Arrays]:
    """The rows of random play without end, to look at an env. Each copy repeats its own seed."""
    batch, copies, actions = (
        loop_over(envs, task),
        np.arange(len(envs)),
        task.blank_actions(len(envs)),
    )
    over = copies.tolist()
    while True:
        _, rows = batch.step(
            copies, actions, {copy: Start(first_seed + copy, RandomController) for copy in over}
        )
        over = np.flatnonzero(rows["last"]).tolist()
        yield rows


def _require_same_rows(env: Env, settings: EnvSettings, task: TaskSpec) -> None:
    own = env.observation_space, env.action_space
    facts: dict[str, Any] = {"agents": 0} | getattr(env, "task_facts", {})
    here = replace(task, observation_space=own[0], action_space=own[1], **facts)
    if (here.row_columns, here.agents) != (task.row_columns, task.agents):
        agents = f" and {here.agents} agents" * (here.agents != task.agents)
        raise ConfigError(
            f"{settings.id} has the spaces {own}{agents} here, but the run was made with "
            f"{task.observation_space, task.action_space}. Is it the same version of the env?"
        )


def _vector_batch(envs: Vector, task: TaskSpec, masks_fit: bool) -> EnvBatch:
    plain = isinstance(task.observation_space, gym.spaces.Box) and (masks_fit or not task.masked)
    as_they_come = plain and autoreset_mode(envs) == AutoresetMode.NEXT_STEP
    return NativeBatch(envs, task) if as_they_come else VectorBatch(envs, task)


def _native(spec: EnvSpec, settings: EnvSettings, task: TaskSpec, size: int) -> Vector | None:
    """The registered vectorised form, if there is one that gives the rows of a plain loop."""
    if not spec.vector_entry_point or settings.wrappers or spec.additional_wrappers:
        return None
    may_not_know = spec.id not in BUILT_IN and (settings.kwargs or task.masked or task.levels)
    if may_not_know or is_atari(spec) or "env_index" in open_parameters(spec):
        return None
    envs = gym.make_vec(spec.id, size, "vector_entry_point", **settings.kwargs)  # type: ignore[arg-type]
    if (
        "autoreset_mode" in envs.metadata
        and envs.single_observation_space == task.observation_space
    ):
        return envs
    envs.close()
    return None
