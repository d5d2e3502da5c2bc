"""Plays whole episodes. Every score, demonstration and film comes from `play`."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from apex_mesh.common.base.platforms import IS_UNIX
from apex_mesh.common.base.settings import Config, EnvSettings
from apex_mesh.common.envs.batch import Notes, Rule, Start
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.envs.lookup import is_known
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.protocol.messages import Ending, Episode
from apex_mesh.common.protocol.wire import rows_where
from apex_mesh.common.rl.acting import Acting
from apex_mesh.common.rl.agent import Agent, Context
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.workers.pool import Pool
from apex_mesh.common.workers.timeouts import Timeouts

Player = Agent[Any] | Rule
"""An agent acts greedily here, for all copies at once. A rule acts beside each copy."""
WAIT_SECONDS = 0.05


@dataclass
class _Attempt:
    start: Start
    failed_at: int | None
    """The step at which the attempt before it failed."""
    began: float = field(default_factory=time.monotonic)
    reset_seconds: float = 0.0
    trajectory: Trajectory = field(default_factory=Trajectory)


def scoring_pool(config: Config[Any], task: TaskSpec, size: int, rule: str | None = None) -> Pool:
    """With `evaluation.kwargs`."""
    return open_pool(config, config.evaluation_env, task, size, rule)


def open_pool(
    config: Config[Any], env: EnvSettings, task: TaskSpec, size: int, rule: str | None = None
) -> Pool:
    """Of single envs. Users' code gets a worker, whether it is the env or a rule."""
    size = size if IS_UNIX else 1
    pool = Pool(env, task, size, Timeouts(config.actor.hung_seconds), scoring=True)
    here = is_known(env) and not (env.isolate or rule or config.run.controller)
    return pool.fill(make_batch(env, task, size, singly=True) if here else None)


def play(
    pool: Pool,
    player: Player,
    seeds: deque[int],
    cut_at: float,
    recorded: dict[int, Trajectory] | None = None,
    enough: Callable[[], bool] = lambda: False,
    wait: float = WAIT_SECONDS,
) -> Iterator[list[Episode]]:
    """One episode from each seed. After each round of answers it yields those that have ended.

    The caller may add seeds, or lend the pool copies, in between. An episode is cut after `cut_at`
    steps, or once there is `enough`. One whose simulator fails is tried once more. `recorded` gets
    each one's steps, by its seed.
    """
    acting = Acting(player, pool.size) if isinstance(player, Agent) else None
    how = Start(input_range=player.input_range) if isinstance(player, Agent) else Start(rule=player)
    context, attempts = Context(np.random.default_rng(seeds[0])), dict[int, _Attempt]()
    totals, playing = np.zeros(pool.size), np.zeros(pool.size, bool)
    nobody = np.zeros(0, int), pool.task.blank_actions(0)

    def begin(copy: int, start: Start, failed_at: int | None = None) -> None:
        attempts[copy], totals[copy], playing[copy] = _Attempt(start, failed_at), 0, True
        pool.start(copy, start._replace(repeated=failed_at is not None))

    def end(copy: int, ending: Ending, notes: Notes) -> Episode:
        attempt, playing[copy] = attempts.pop(copy), False
        seed = attempt.start.seed or 0
        if recorded is not None and ending != "failed":
            recorded[seed] = attempt.trajectory
        steps, pool.episode_steps[copy] = int(pool.episode_steps[copy]), 0
        return Episode(
            seed=seed,
            total=totals[copy],
            steps=steps,
            ending=ending,
            reproduced=ending == "failed" and steps == attempt.failed_at,
            success=notes.success,
            declined=notes.declined,
            info_totals=notes.info_totals,
            seconds=time.monotonic() - attempt.began,
            reset_seconds=attempt.reset_seconds,
        )

    while seeds or attempts:
        starting = sorted(pool.copies - attempts.keys())[: len(seeds)] if seeds else []
        for copy in starting:
            begin(copy, how._replace(seed=seeds.popleft(), record=recorded is not None))
        if starting:
            pool.send(*nobody)
        copies, rows, notes, failed = pool.receive(wait)
        if not (ours := playing[copies]).all():  # an earlier caller has left them
            copies, rows = copies[ours], rows_where(rows, ours)
        totals[copies] += rows["reward"]
        for copy in copies[rows["first"]].tolist():
            attempts[copy].reset_seconds = time.monotonic() - attempts[copy].began
        for place, copy in enumerate(copies.tolist()) if recorded is not None else ():
            row = rows["reward"][place], rows["terminal"][place], rows["first"][place]
            attempts[copy].trajectory.add(notes[copy].recorded, *row)
        over = rows["last"] | (pool.episode_steps[copies] >= (1 if enough() else cut_at))
        ended = [
            end(copy, "whole" if last else "cut", notes.get(copy, Notes()))
            for copy, last in zip(copies[over].tolist(), rows["last"][over], strict=True)
        ]
        for copy in failed.keys() & attempts.keys():
            start, before = attempts[copy].start, attempts[copy].failed_at
            if copy not in pool.copies:
                playing[copy] = False
                seeds.appendleft(attempts.pop(copy).start.seed or 0)
            elif failed[copy] and before is not None:
                ended.append(end(copy, "failed", Notes()))
            else:
                begin(copy, start, int(pool.episode_steps[copy]) if failed[copy] else before)
        if over.any():
            copies, rows = copies[~over], rows_where(rows, ~over)
        choosing = acting and len(copies) and acting.choose(copies, rows, context)
        pool.send(copies, choosing.actions if choosing else pool.task.blank_actions(len(copies)))
        yield ended


def play_all(
    pool: Pool,
    player: Player,
    seeds: Iterable[int],
    cut_at: float,
    recorded: dict[int, Trajectory] | None = None,
) -> list[Episode]:
    """In the order of their seeds. It raises if the env could not make a single step."""
    rounds = play(pool, player, deque(seeds), cut_at, recorded)
    episodes = sorted((each for ended in rounds for each in ended), key=lambda each: each.seed)
    if not any(episode.steps for episode in episodes):
        raise pool.restarts.broken()
    return episodes
