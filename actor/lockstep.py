"""Cheap envs, which all step together in the actor's own process."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from apex_mesh.actor.allowance import Allowance
from apex_mesh.actor.collector import Collector
from apex_mesh.actor.rollout import PinnedPolicy
from apex_mesh.actor.watchdog import Watchdog
from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.checked import CheckedBatch
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.protocol.broker import Broker, Signals
from apex_mesh.common.protocol.evaluation import Round, Whole, claim_round
from apex_mesh.common.protocol.messages import Score
from apex_mesh.common.protocol.wire import Array, Arrays, rows_where
from apex_mesh.common.rl.acting import ALL
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.episodes import play_episodes

IDLE_SECONDS = 0.01


class Lockstep:
    """A `Rollout` that plays an evaluation's round at once, in envs that it keeps for the purpose.

    It cannot go on after an `EnvFailure`.
    """

    def __init__(
        self,
        broker: Broker,
        actor: str,
        agent: Agent[Any],
        config: Config[Any],
        rng: np.random.Generator,
        allowance: Allowance,
        watchdog: Watchdog,
    ) -> None:
        self._broker, self._actor, self._rng, self._watchdog = broker, actor, rng, watchdog
        self._config, self._allowance = config, allowance
        self._envs = CheckedBatch(config.env, agent.task, config.actor.envs)
        self.size = self._envs.size
        self.collector = Collector(agent, self._envs, rng)
        self._step: Arrays | None = None
        self._actions = agent.task.blank_actions(self.size)
        self._training = np.zeros(self.size, bool)
        """Copies drop out as the allowance ends. Once all have, they can start again together."""
        self._pinned = PinnedPolicy(broker, agent)
        self._evaluation_envs: EnvBatch | None = None  # most of a large fleet never need them
        self._claim: Whole | Round | None = None
        self._hung = False

    @property
    def idle(self) -> bool:
        return self._hung or (self._allowance.refused and not self._training.any())

    def step(self) -> int:
        if not self._training.any():
            self._training = self._allowance.permit(np.ones(self.size, bool))
            if not self._training.any():
                time.sleep(IDLE_SECONDS)
                return 0
        step = self._step or self._reset()
        with self._watchdog:
            answering = self._envs.answering
            acting = self._training if answering is None else self._training & answering
            actions = self._act(step, acting)
        if not self._allowance.unlimited:  # a wait for Redis is not the env's fault
            self._stop_the_refused(step["last"], np.flatnonzero(acting))
        count = np.count_nonzero(self._training)
        with self._watchdog:
            needed = None if count == self.size else self._training
            self._step = self._envs.step(actions, needed) if count else None
        return int(count)

    def evaluate(self, signals: Signals, check_stop: Callable[[], object]) -> None:
        if not (version := signals.evaluation) or self._pinned.refuses(version):
            return
        if (claim := claim_round(self._broker, version, self._actor, signals.rounds)) is None:
            return

        def on_step() -> None:
            self._watchdog.rest()  # a wait for Redis is not the env's fault
            check_stop()
            self._watchdog.restart()

        self._claim = claim
        try:
            if self._pinned.load(version):
                claim.report(self._play(version, on_step))
        finally:
            self._claim = None
            claim.release()

    def beat(self) -> bool:
        self._hung = hung = self._watchdog.check()
        if claim := self._claim:  # a round that hangs is left to another actor
            (claim.release if hung else claim.renew)()
        return hung

    def close(self) -> None:
        self._envs.close()
        if self._evaluation_envs:
            self._evaluation_envs.close()

    def _reset(self) -> Arrays:
        with self._watchdog.starting():
            return self._envs.reset(int(self._rng.integers(2**30)))

    def _act(self, step: Arrays, acting: Array) -> Array:
        if acting.all():
            return self.collector.act(ALL, step)
        copies = np.flatnonzero(acting)
        self._actions[copies] = self.collector.act(copies, rows_where(step, acting))
        return self._actions

    def _stop_the_refused(self, last: Array, copies: Array) -> None:
        for copy in copies[~self._allowance.permit(last[copies])].tolist():
            self.collector.pause(copy)
            self._training[copy] = False

    def _play(self, version: str, on_step: Callable[[], object]) -> Score:
        pinned, episodes, started = self._pinned, self._config.evaluation.episodes, time.monotonic()
        seed = pinned.seed(0, self._rng)
        with self._watchdog.starting():
            if pinned.controller:
                with closing(self._make_evaluation_envs(pinned.controller)) as envs:
                    played = play_episodes(pinned.agent, envs, episodes, seed, on_step)
            else:
                self._evaluation_envs = self._evaluation_envs or self._make_evaluation_envs()
                played = play_episodes(pinned.agent, self._evaluation_envs, episodes, seed, on_step)
        return Score(version=version, seconds=time.monotonic() - started, **played._asdict())

    def _make_evaluation_envs(self, controller: str | None = None) -> EnvBatch:
        config, task = self._config, self._pinned.agent.task
        if self._evaluation_envs:  # or there would be more copies than were allowed
            self._evaluation_envs.close()
            self._evaluation_envs = None
        size = min(config.evaluation.envs, config.evaluation.episodes)
        paired = config.run.controller is not None
        return CheckedBatch(config.evaluation_env, task, size, controller, paired)
