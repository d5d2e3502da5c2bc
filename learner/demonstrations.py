"""A run's head start: episodes of the user's controller or dataset, kept in the run folder."""

import logging
import time
from collections.abc import Iterable
from math import inf
from typing import Any, Literal

import numpy as np

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.process import Stop
from apex_mesh.common.envs.demonstrator import MOST_STEPS, Budget, demonstrate
from apex_mesh.common.protocol.messages import ArrayFields
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.wire import Arrays, BadMessage, Message, joined
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.rl.rewards import count_rewards
from apex_mesh.common.runs.datasets import read_dataset
from apex_mesh.common.runs.folder import RunFolder, read_file, write_atomically

log = logging.getLogger(__name__)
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
    name = config.run.demonstrations
    episodes = (episode.rows(agent.task) for episode in read_dataset(name, agent.task))
    return _kept(folder, "dataset", name) or _checked(agent, name, episodes)


class HeadStart:
    """Saves new demonstrations, and counts them. It is used before any thread starts."""

    def __init__(self, agent: Agent[Any], folder: RunFolder, counters: Counters) -> None:
        self._agent, self._config, self._folder, self._counters = (
            agent,
            agent.config,
            folder,
            counters,
        )

    def gather(self, dataset: Demonstrations | None, stop: Stop) -> list[Arrays]:
        """The rows from each source."""
        sources = [dataset and self._keep("dataset", dataset), self._of_controller(stop)]
        return [source.rows for source in sources if source]

    def _of_controller(self, stop: Stop) -> Demonstrations | None:
        """Its steps, episodes and time are paid for, so they count as the run's."""
        agent, config, counters = self._agent, self._config, self._counters
        name, usable = config.run.controller, agent.takes_demonstrations and not agent.task.agents
        if not (name and usable and config.replay.demonstration_share):
            return None
        if kept := _kept(self._folder, "controller", name):
            return kept
        log.info("The controller plays some episodes to learn from.")
        started = time.monotonic()
        seed = int(np.random.default_rng(config.run.seed).integers(2**29, 2**30))
        episodes = demonstrate(config, name, agent.task, self._budget(), seed, stop)
        if not episodes:
            return None
        played = _checked(agent, name, episodes)
        counters.env_steps += played.steps
        counters.episodes += played.episodes
        counters.train_seconds += time.monotonic() - started
        return self._keep("controller", played)

    def _budget(self) -> Budget:
        stop, counters = self._config.stop, self._counters

        def share(limit: float | None, used: float) -> float:
            return inf if limit is None else CONTROLLER_SHARE * max(0, limit - used)

        return Budget(
            steps=int(min(MOST_STEPS, share(stop.max_steps, counters.env_steps))),
            episodes=int(min(MOST_STEPS, share(stop.max_episodes, counters.episodes))),
            seconds=share(stop.max_seconds, counters.train_seconds),
        )

    def _keep(self, kind: Kind, new: Demonstrations) -> Demonstrations:
        if not _kept(self._folder, kind, new.source):
            write_atomically(self._folder.demonstrations(kind), new.encode())
            if self._config.env.normalize_rewards:
                count_rewards(self._counters, new.rows["reward"])
        mean = new.rows["reward"].sum(dtype=float) / new.episodes
        log.info(
            "Learning from %s steps of %s, whose %d episodes have a mean return of %.5g.",
            *(f"{new.steps:,}", new.source, new.episodes, mean),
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
