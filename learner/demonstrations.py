"""A run's head start: episodes of the user's controller or dataset, kept in the run folder."""

import logging
import time
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from math import inf
from typing import Any, Literal

import numpy as np

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.process import Stop, Stopped
from apex_mesh.common.envs.controller import UsersRule, is_for_bare_env
from apex_mesh.common.episodes.play import play
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.protocol.messages import ArrayFields
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.wire import Arrays, BadMessage, Message, joined
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.datasets import read_dataset
from apex_mesh.common.runs.folder import RunFolder, read_file, write_atomically
from apex_mesh.common.runs.logs import read_log
from apex_mesh.common.workers.pool import Pool
from apex_mesh.common.workers.timeouts import Timeouts

log = logging.getLogger(__name__)
WANTED_STEPS, WANTED_EPISODES, MOST_STEPS = 2000, 8, 20_000
CONTROLLER_SHARE = 0.1
"""The most that the controller spends of each of the run's limits."""
Kind = Literal["controller", "dataset"]


class Demonstrations(Message):
    """Episodes end to end."""

    source: str
    rows: ArrayFields

    @property
    def steps(self) -> int:
        return int(np.count_nonzero(~self.rows["last"]))

    @property
    def episodes(self) -> int:
        return int(np.count_nonzero(self.rows["last"]))


def from_dataset(agent: Agent[Any], folder: RunFolder) -> Demonstrations | None:
    """A resumed run has its own copy, and needs the dataset no more."""
    config = agent.config
    if not (config.run.demonstrations and config.replay.demonstration_share):
        return None
    if not agent.takes_demonstrations:
        raise ConfigError(f"{config.agent.name} cannot learn from --demonstrations.")
    name, task = config.run.demonstrations, agent.task
    fits_a_log = (
        config.run.has_a_log and not task.clock and (task.controller or not task.correction)
    )
    if task.interpreted and not fits_a_log:
        raise ConfigError(
            "This policy corrects a baseline or sees its own actions, so it cannot learn from "
            "--demonstrations. Start a new run with them."
        )
    if config.run.has_a_log:
        return _kept(folder, "dataset", name) or _checked(
            agent, name, [read_log(name, config.logs, task)]
        )
    episodes = (episode.rows(agent.task) for episode in read_dataset(name, agent.task))
    return _kept(folder, "dataset", name) or _checked(agent, name, episodes)


class HeadStart:
    """Saves new demonstrations, and counts them. It is used before any thread starts."""

    def __init__(self, agent: Agent[Any], folder: RunFolder, counters: Counters) -> None:
        self._agent, self._folder, self._counters = agent, folder, counters
        self._config = agent.config

    def gather(self, dataset: Demonstrations | None, stop: Stop) -> list[Arrays]:
        """The rows from each source."""
        sources = [dataset and self._keep("dataset", dataset), self._of_controller(stop)]
        return [source.rows for source in sources if source]

    def _of_controller(self, stop: Stop) -> Demonstrations | None:
        """Its steps, episodes and time are paid for, so they count as the run's."""
        agent, config, counters = self._agent, self._config, self._counters
        name, usable = config.run.controller, agent.takes_demonstrations
        usable &= not (agent.task.agents or agent.task.needs_a_loop)
        if not (name and usable and config.replay.demonstration_share) or is_for_bare_env(name):
            return None
        if kept := _kept(self._folder, "controller", name):
            return kept
        log.info("The controller plays some episodes to learn from.")
        started = time.monotonic()
        if not (episodes := [each.rows(agent.task) for each in self._play(name, stop)]):
            return None
        played = _checked(agent, name, episodes)
        counters.env_steps += played.steps
        counters.episodes += played.episodes
        counters.train_seconds += time.monotonic() - started
        return self._keep("controller", played)

    def _play(self, controller: str, stop: Stop) -> list[Trajectory]:
        """Whole episodes until there are enough, or the controller has spent its share."""
        config, limits, counters = self._config, self._config.stop, self._counters

        def share(limit: float | None, used: float) -> float:
            return inf if limit is None else CONTROLLER_SHARE * max(0, limit - used)

        most_steps = min(MOST_STEPS, share(limits.max_steps, counters.env_steps))
        most_episodes = min(MOST_STEPS, share(limits.max_episodes, counters.episodes))
        deadline = time.monotonic() + share(limits.max_seconds, counters.train_seconds)
        most = config.actor.envs if config.env.isolate else 1
        if not (size := int(min(most, WANTED_EPISODES, most_steps, most_episodes))):
            return []
        first = int(np.random.default_rng(config.run.seed).integers(2**29, 2**30))
        seeds, recorded = deque(range(first, first + size)), dict[int, Trajectory]()
        pool = Pool(config.env, self._agent.task, size, Timeouts(config.actor.hung_seconds), True)
        begun, steps, failures = size, 0, 0

        def spent() -> bool:
            under_way = int(pool.episode_steps.sum())
            return steps + under_way + size > most_steps or time.monotonic() > deadline

        with closing(pool.fill()):
            for ended in play(pool, UsersRule(controller), seeds, MOST_STEPS, recorded, spent):
                if stop.requested:
                    raise Stopped
                for episode in ended:
                    steps, failures = steps + episode.steps, failures + (episode.ending == "failed")
                    wanted = steps < WANTED_STEPS or begun < WANTED_EPISODES
                    allowed = begun + 1 <= most_episodes and failures < WANTED_EPISODES
                    if wanted and allowed and not spent():
                        seeds.append(first + (begun := begun + 1))
        return list(recorded.values())

    def _keep(self, kind: Kind, new: Demonstrations) -> Demonstrations:
        if not _kept(self._folder, kind, new.source):
            write_atomically(self._folder.demonstrations(kind), new.encode())
            self._agent.reward_sizes.add(new.rows, self._counters.env_steps)
        mean = new.rows["reward"].sum(dtype=float) / new.episodes
        log.info(
            "Learning from %s steps of %s, with a mean return of %.5g over %d episodes.",
            *(f"{new.steps:,}", new.source, mean, new.episodes),
        )
        return new


def _kept(folder: RunFolder, kind: Kind, source: str) -> Demonstrations | None:
    if not (folder.checkpoint_paths() and (path := folder.demonstrations(kind)).exists()):
        return None
    kept = read_file(Demonstrations, path)
    return kept if kept.source == source else None


def _checked(agent: Agent[Any], source: str, episodes: Iterable[Arrays]) -> Demonstrations:
    sound: list[Arrays] = []
    try:
        for rows in episodes:
            for name, column in agent.task.row_columns.items():
                column.check(name, rows[name], len(rows["last"]))
            sound.append(rows)
    except (BadMessage, LookupError, ValueError) as error:
        raise ConfigError(f"Episode {len(sound)} of {source!r} is faulty: {error}.") from None
    if not sound:
        raise ConfigError(f"{source!r} holds no steps.")
    return Demonstrations(source=source, rows=joined(sound))
