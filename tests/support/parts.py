"""Builds the product's parts from a few settings."""

import time
from collections import namedtuple
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from apex_mesh.actor.collector import Collector
from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.tables import merge, parse_assignment
from apex_mesh.common.envs.batch import Start
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.envs.declared import task_of
from apex_mesh.common.envs.make import as_single_env, make_copy
from apex_mesh.common.episodes.play import play_all
from apex_mesh.common.episodes.statistics import returns_of, step_limit
from apex_mesh.common.runs.validation import parse_config
from apex_mesh.common.workers.pool import Pool
from apex_mesh.common.workers.timeouts import Timeouts
from apex_mesh.learner.configuration import survey
from apex_mesh.learner.job import make_job
from apex_mesh.learner.training.batches import BatchBuffer, assemble, batch_columns
from apex_mesh.replay.prioritized import PrioritizedReplay
from apex_mesh.replay.rollouts import Rollouts
from apex_mesh.replay.store import Sample

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def env_id(name):
    """Gymnasium's ids have a version. Any other name is one of the tests' own envs."""
    return name if "-v" in name or ":" in name or ".fmu" in name else f"support.envs:{name}"


def task_for(settings):
    """In this process, which is quicker than in a worker."""
    with closing(as_single_env(make_copy(settings), settings)) as env:
        return task_of(env)


def prepare_job(request, run_name):
    return make_job(survey(request, run_name))


class Stepper:
    """Steps all copies of a batch."""

    def __init__(self, batch):
        self.batch, self.size, self.close = batch, batch.size, batch.close

    def reset(self, seed):
        starts = {copy: Start(seed + copy) for copy in range(self.size)}
        return self.step(self.batch._task.blank_actions(self.size), starts)

    def step(self, actions, starts=None):
        return self.batch.step(np.arange(self.size), actions, starts or {})[1]


def make_agent(env, *assignments, seed=0):
    config = parse_config(merge(*map(parse_assignment, [f"env.id={env_id(env)}", *assignments])))
    torch.manual_seed(seed)
    return agent_class(config.agent.name)(config, task_for(config.env))


def pool_for(agent, size, scoring=False):
    """In this process, unless the settings ask for workers."""
    env, task = agent.config.env, agent.task
    pool = Pool(env, task, size, Timeouts(agent.config.actor.hung_seconds), scoring)
    return pool.fill(None if env.isolate else make_batch(env, task, size, scoring))


def messages_of(agent, seed=0):
    pool, rng = pool_for(agent, agent.config.actor.envs), np.random.default_rng(seed)
    collector, first = Collector(agent, pool, rng), int(rng.integers(2**30))
    for copy in pool.copies:
        pool.start(copy, Start(first + copy))
    pool.send([], agent.task.blank_actions(0))
    while True:
        copies, rows, notes, _ = pool.receive(1)
        pool.send(copies, collector.act(copies, rows, notes))
        if collected := collector.take():
            yield collected


def collect(agent, messages, seed=0):
    return list(islice(messages_of(agent, seed), messages))


Played = namedtuple("Played", "returns steps successes info_totals endings")


def play(agent, episodes, envs=5, seed=0):
    cut_at = step_limit(agent.config.evaluation, agent.task)
    with closing(pool_for(agent, envs, scoring=True)) as pool:
        played = play_all(pool, agent, range(seed, seed + episodes), cut_at)
    fields = "steps", "success", "info_totals", "ending"
    return Played(returns_of(played), *([getattr(e, name) for e in played] for name in fields))


class FreshGradients:
    """Stands in for a replay: each sample is the next message of an actor with these weights."""

    def __init__(self, agent):
        self._messages = messages_of(agent)

    def sample(self, updates):
        return Sample(None, {}, next(self._messages).gradients, np.ones(1, np.float32))


class FreshRounds:
    """The same for an agent that learns in rounds. It has no lag."""

    def __init__(self, agent):
        self._messages, self._rollouts = messages_of(agent), Rollouts(agent.layout(), 0, 0, 0)

    def sample(self, updates):
        while not self._rollouts.can_sample():
            self._rollouts.add(next(self._messages))
        return self._rollouts.sample(0, 0)


def filled_replay(agent, messages):
    if agent.layout().rounds:
        return FreshRounds(agent)
    if agent.layout().gradients:
        return FreshGradients(agent)
    replay = PrioritizedReplay(agent.layout(), agent.config.replay, 0, agent.batches)
    for message in collect(agent, messages):
        replay.add(message.rows, message.windows)
    return replay


def in_buffer(agent, sample):
    arrays = assemble(agent, sample)
    buffer = BatchBuffer(batch_columns(arrays, agent.task.observation), agent.device)
    buffer.fill(sample.keys, arrays)
    return buffer


def learn(agent, sample, updates):
    """Make the update with the number `updates`."""
    batch = in_buffer(agent, sample).batch
    agent.before_update(batch, updates)
    return agent.learn(batch)


def train(agent, updates, messages=4):
    replay = filled_replay(agent, messages)
    agent.start_learning()
    return [learn(agent, replay.sample(0), number) for number in range(updates)][-1]


def every_window(agent, message):
    """The message's learnable windows as a batch, and the actor's priorities for them."""
    window, keep = agent.window, agent.layout().learnable(message.rows["last"])
    rows = {
        name: np.moveaxis(sliding_window_view(column, window.length, 1), -1, 2)[:, :: window.stride]
        for name, column in message.rows.items()
    }
    rows, values = ({n: c[keep] for n, c in part.items()} for part in (rows, message.windows))
    priorities = torch.from_numpy(values.pop("priority"))
    return Sample(None, rows, values, np.ones(len(priorities), np.float32)), priorities


def wait_until(condition, seconds=90):
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "the condition never held"
        time.sleep(0.02 if waited < 1 else 0.1)  # asking takes cores from what is waited for
    return result
