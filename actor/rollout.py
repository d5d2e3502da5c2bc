"""What the actor loop asks of its envs, however they are stepped."""

import logging
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Protocol

from apex_mesh.actor.collector import Collector
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.wire import BadMessage
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.spec import load_published

log = logging.getLogger(__name__)


class PinnedPolicy:
    """Owns a second agent, with the weights under evaluation. The acting thread calls it."""

    def __init__(self, broker: Broker, agent: Agent[Any]) -> None:
        self._broker, self.agent = broker, deepcopy(agent)
        self._loaded: str | None = None
        self._refused: str | None = None

    def refuses(self, version: str) -> bool:
        return version == self._refused

    def load(self, version: str) -> bool:
        """Returns whether the agent has that version now."""
        if version not in (self._loaded, self._refused) and (
            blob := self._broker.get("evaluation")
        ):
            try:
                self._loaded = load_published(self.agent, blob).version
            except BadMessage as error:
                self._refused = version
                log.warning("Refused the weights to evaluate: %s.", error)
        return version == self._loaded


class Rollout(Protocol):
    """Owns all of an actor's envs. Only `beat` is for the heartbeat thread."""

    size: int
    collector: Collector

    def step(self) -> int:
        """Give some envs their next actions. Returns how many of those were for training."""

    def evaluate(self, version: str | None, check_stop: Callable[[], object]) -> None:
        """Help with the evaluation that is open, if any."""

    def beat(self) -> bool:
        """Keep any claim alive, and return whether an env hangs."""

    def close(self) -> None: ...
