"""Suggests a fleet and settings, by timing the agent on this machine."""

import time
from collections.abc import Callable
from itertools import count
from math import ceil
from typing import Any

import numpy as np
import torch

from apex_mesh.common.base.devices import choose_device
from apex_mesh.common.base.settings import Config
from apex_mesh.common.protocol.layout import Column
from apex_mesh.common.rl.agent import Agent, Context
from apex_mesh.learner.training.batches import BatchBuffer, batch_columns
from apex_mesh.learner.training.updater import Updater

MESSAGE_SECONDS, EVALUATION_SECONDS = 2, 30
"""Longer ones leave the learner idle, or the run without a recent score."""


def _seconds_each(work: Callable[[], object]) -> float:
    for _ in range(5):  # the first calls set things up
        work()
    calls, started = 0, time.perf_counter()
    while (spent := time.perf_counter() - started) < 0.5:
        work()
        calls += 1
    return spent / calls


def acting_seconds(agent: Agent[Any]) -> float:
    """What the agent adds to one env step."""
    envs = agent.config.actor.envs
    step, state = agent.task.blank_step(envs), agent.initial_state(envs)
    step |= {name: ~flags for name, flags in step.items() if flags.dtype == bool}
    context = Context(np.random.default_rng(0))
    return _seconds_each(lambda: agent.act(step, state, context)) / envs


def learner_appetite(agent: Agent[Any], all_threads: int) -> float | None:
    """The env steps per second that keep the learner busy. None where no ratio ties the two."""
    replay, layout = agent.config.replay, agent.layout()
    if layout.gradients or not replay.samples_per_insert:
        return None
    torch.set_num_threads(agent.config.learner.threads or all_threads)
    agent.to(choose_device(agent.config.run.device)).start_learning()
    size = replay.batch_size * agent.batches

    def blank(name: str, column: Column, *leading: int) -> Any:
        return ~column.zeros(*leading) if name == "present" else column.zeros(*leading)

    rows = {name: blank(name, c, size, layout.window.length) for name, c in layout.rows.items()}
    windows = {name: column.zeros(size) for name, column in layout.windows.items()}
    arrays = agent.assemble(rows, windows) | {"weights": np.ones(size, np.float32)}
    buffer = BatchBuffer(batch_columns(arrays, agent.task.observation), agent.device)
    updater, numbers = Updater(agent), count()

    def update() -> None:
        buffer.fill(np.empty(0), arrays)
        updater.start(buffer, next(numbers))
        list(updater.outcomes(leave=0))

    steps = replay.batch_size * layout.window.steps / replay.samples_per_insert
    return steps / _seconds_each(update)


def suggest_settings(config: Config[Any], step_seconds: float, length: float) -> dict[str, int]:
    """For an env whose episodes have `length` steps. A fast one needs none."""
    settings, actor, evaluation = {}, config.actor, config.evaluation
    if step_seconds * actor.envs * actor.segment > MESSAGE_SECONDS and not config.env.isolate:
        settings["actor.envs"] = max(1, int(MESSAGE_SECONDS / step_seconds / actor.segment))
    length = min(length, evaluation.max_steps)
    if step_seconds * length * evaluation.episodes > EVALUATION_SECONDS:
        settings["evaluation.episodes"] = ceil(EVALUATION_SECONDS / step_seconds / length)
    return settings
