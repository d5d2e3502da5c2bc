"""The steps and episodes that a run's limits still allow, which all its actors draw on."""

import time

import numpy as np

from apex_mesh.common.protocol.broker import Broker, Key, Signals
from apex_mesh.common.protocol.wire import Array

RETRY_SECONDS = 0.1
_DRAW = """
local left = tonumber(redis.call('GET', KEYS[1]))
if not left then return tonumber(ARGV[1]) end
local drawn = math.min(left, ARGV[1])
redis.call('DECRBY', KEYS[1], drawn)
return drawn
"""


class Stock:
    """Owns what this actor has drawn from one key and not yet used. The acting thread calls it."""

    def __init__(self, broker: Broker, key: Key, portion: int) -> None:
        self._broker, self._key, self._portion = broker, key, portion
        self.limited, self._held, self._next_try = False, 0, 0.0

    def has(self, count: int) -> bool:
        if self.limited and self._held < count and time.monotonic() >= self._next_try:
            self._held += self._broker.script(_DRAW, [self._key], self._portion)
            self._next_try = time.monotonic() + RETRY_SECONDS * (self._held < count)
        return not self.limited or self._held >= count

    def use(self, wanting: Array) -> Array:
        """One for each copy that is `wanting`, as far as they go. Returns which got one."""
        if not self.has(count := int(wanting.sum())):
            wanting, count = wanting & (wanting.cumsum() <= self._held), self._held
        self._held = max(0, self._held - count)
        return wanting


class Allowance:
    """Owns an actor's stocks of steps and of episodes. The acting thread calls it."""

    def __init__(self, broker: Broker, envs: int, steps_each: int) -> None:
        """It draws `steps_each` steps and one episode for each of its `envs` at a time."""
        self._steps = Stock(broker, "allowance:steps", envs * steps_each)
        self._episodes = Stock(broker, "allowance:episodes", envs)
        self.closing = self.refused = False
        self.unlimited = True

    def follow(self, signals: Signals) -> None:
        self._steps.limited = signals.steps_left is not None
        self._episodes.limited = signals.episodes_left is not None
        self.closing = signals.closing is not None
        self.unlimited = not (self._steps.limited or self._episodes.limited or self.closing)

    def permit(self, starting: Array) -> Array:
        """Which of some copies may go on: with a new episode if `starting`, or else with a step."""
        permitted = np.full(len(starting), self.unlimited)
        if not (self.unlimited or self.closing):
            permitted = self._steps.use(~starting)
            if starting.any() and self._steps.has(1):
                permitted |= self._episodes.use(starting)
        self.refused = not permitted.all()
        return permitted
