"""What the actor loop asks of its envs, however they are stepped."""

import logging
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Protocol

import numpy as np

from apex_mesh.actor.collector import Collector
from apex_mesh.common.protocol.broker import Broker, Signals
from apex_mesh.common.protocol.messages import Pinned
from apex_mesh.common.protocol.wire import BadMessage
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.spec import load_published

log = logging.getLogger(__name__)


class PinnedPolicy:
    """Owns a second agent, with the weights under evaluation. The acting thread calls it."""

    def __init__(self, broker: Broker, agent: Agent[Any]) -> None:
        self._broker, self.agent = broker, deepcopy(agent)
        self._loaded: Pinned | None = None
        self._refused: str | None = None

    def refuses(self, version: str) -> bool:
        return version == self._refused

    def load(self, version: str) -> bool:
        """Returns whether the agent has that version now."""
        if not (self._has(version) or self.refuses(version)) and (
            blob := self._broker.get("evaluation")
        ):
            try:
                self._loaded = load_published(self.agent, Pinned, blob)
            except BadMessage as error:
                self._refused = version
                log.warning("Refused the weights to evaluate: %s.", error)
        return self._has(version)

    @property
    def controller(self) -> str | None:
        """The one that is to play in the agent's place."""
        return (
            self.agent.config.run.controller if self._loaded and self._loaded.controller else None
        )

    def seed(self, episode: int, rng: np.random.Generator) -> int:
        fixed = self.agent.config.evaluation.seed
        if fixed is None or (self._loaded and self._loaded.fresh):
            return int(rng.integers(2**30))
        return fixed + episode

    def _has(self, version: str) -> bool:
        return self._loaded is not None and self._loaded.version == version


class Rollout(Protocol):
    """Owns all of an actor's envs. Only `beat` and `idle` are for the heartbeat thread."""

    size: int
    collector: Collector

    @property
    def idle(self) -> bool:
        """Whether each of its envs hangs, or was stopped by the allowance."""

    def step(self) -> int:
        """Give some envs their next actions. Returns how many of those were for training."""

    def evaluate(self, signals: Signals, check_stop: Callable[[], object]) -> None:
        """Help with the evaluation that is open, if any."""

    def beat(self) -> bool:
        """Keep any claim alive, and return whether an env hangs."""

    def close(self) -> None: ...
