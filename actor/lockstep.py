"""Cheap envs, which all step together in the actor's own process."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from apex_mesh.actor.acting import ALL
from apex_mesh.actor.collector import Collector
from apex_mesh.actor.rollout import PinnedPolicy
from apex_mesh.actor.watchdog import Watchdog
from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.batch import local_batch
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.evaluation import claim_whole, report_whole
from apex_mesh.common.protocol.messages import Score
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.episodes import play_episodes


class Lockstep:
    """A `Rollout` that plays a whole evaluation at once, in envs that it keeps for the purpose."""

    def __init__(
        self,
        broker: Broker,
        actor: str,
        agent: Agent[Any],
        config: Config[Any],
        rng: np.random.Generator,
        watchdog: Watchdog,
    ) -> None:
        self._broker, self._actor, self._rng, self._watchdog = broker, actor, rng, watchdog
        self._config, self.size = config, config.actor.envs
        self._envs = local_batch(config.env, agent.task, self.size)
        self.collector = Collector(agent, self._envs, rng)
        self._step = self._envs.reset(int(rng.integers(2**30)))
        self._pinned = PinnedPolicy(broker, agent)
        self._evaluation_envs: EnvBatch | None = None  # most of a large fleet never need them
        self._playing: str | None = None

    def step(self) -> int:
        with self._watchdog:
            self._step = self._envs.step(self.collector.act(ALL, self._step))
        return self.size

    def evaluate(self, version: str | None, check_stop: Callable[[], object]) -> None:
        if (
            not version
            or self._pinned.refuses(version)
            or not claim_whole(self._broker, version, self._actor)
        ):
            return

        def on_step() -> None:
            self._watchdog.rest()  # a wait for Redis is not the env's fault
            check_stop()
            self._watchdog.restart()

        self._playing = version
        try:
            if self._pinned.load(version):
                report_whole(self._broker, self._actor, self._play(version, on_step))
        finally:
            self._playing = None

    def beat(self) -> bool:
        hung = self._watchdog.check()
        if not hung and (version := self._playing):  # one that hangs is left to another actor
            claim_whole(self._broker, version, self._actor)
        return hung

    def close(self) -> None:
        self._envs.close()
        if self._evaluation_envs:
            self._evaluation_envs.close()

    def _play(self, version: str, on_step: Callable[[], object]) -> Score:
        agent, settings, started = self._pinned.agent, self._config.evaluation, time.monotonic()
        seed = int(self._rng.integers(2**30)) if settings.seed is None else settings.seed
        with self._watchdog:
            if self._evaluation_envs is None:
                size = min(settings.envs, settings.episodes)
                self._evaluation_envs = local_batch(self._config.env, agent.task, size)
            played = play_episodes(agent, self._evaluation_envs, settings.episodes, seed, on_step)
        return Score(version=version, seconds=time.monotonic() - started, **played._asdict())
