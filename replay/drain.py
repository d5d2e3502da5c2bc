"""The replay thread's work: takes messages from Redis, checks them, and stores the good ones."""

import logging
import time
from collections import deque

from apex_mesh.common.base.errors import diverged
from apex_mesh.common.base.process import Timer
from apex_mesh.common.envs.curriculum import CurriculumTracker
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Experience, RunSpec
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.wire import BadMessage, NotFinite
from apex_mesh.common.rl.rewards import count_rewards
from apex_mesh.replay.store import Store

log = logging.getLogger(__name__)
WAIT_SECONDS = 0.1
MOST_BAD_GRADIENTS = 100
MOST_ACTORS = 10_000
"""Each restart of an actor brings a new id, so old ones are forgotten."""


class Drain:
    def __init__(
        self,
        broker: Broker,
        spec: RunSpec,
        replay: Store,
        counters: Counters,
        tracker: CurriculumTracker,
        serials: dict[str, int],
    ) -> None:
        """It keeps `counters` up to date, and in `serials` each actor's next message number."""
        self._examiner, self._serials = tracker, serials
        self._broker, self._spec, self._replay, self._counters = broker, spec, replay, counters
        self._max_bytes = spec.layout.message_bytes
        self._complaints = Timer(10.0, due_now=True)
        self._bad_gradients = 0
        self.started: float | None = None
        self.recent_returns: deque[float] = deque(maxlen=100)
        self.recent_successes: deque[bool] = deque(maxlen=200)
        self.weight_lags: dict[str, int] = {}
        """For each actor, how many updates old the weights of its latest message were."""

    def step(self) -> None:
        if wanted := self._replay.wait_for_room(WAIT_SECONDS):
            for blob in self._broker.pop(wanted, WAIT_SECONDS):
                try:
                    self._take(Experience.decode(blob, self._max_bytes))
                except BadMessage as error:
                    self._reject(error)

    def start_clock(self) -> None:
        self.started = self.started or time.monotonic()

    def _take(self, message: Experience) -> None:
        if message.plan != self._spec.id:
            raise BadMessage("it was made for another task or other settings")
        # Before the checks, so that a time limit also ends a run whose env gives only NaN.
        self.start_clock()
        if self._is_new(message):
            self._spec.layout.check(message.rows, message.windows, message.gradients)
            self._store(message)
            self._bad_gradients = 0

    def _reject(self, error: BadMessage) -> None:
        self._counters.rejected_messages += 1
        self._bad_gradients += isinstance(error, NotFinite) and bool(self._spec.layout.gradients)
        if self._bad_gradients >= MOST_BAD_GRADIENTS:
            raise diverged(f"{MOST_BAD_GRADIENTS} gradients in a row were not finite")
        if self._complaints.due():
            log.warning(
                "Refused a message (%d so far): %s.", self._counters.rejected_messages, error
            )

    def _is_new(self, message: Experience) -> bool:
        expected = self._serials.get(message.actor, message.serial)
        if message.serial < expected:
            self._counters.duplicate_messages += 1
            return False
        self._counters.lost_messages += message.serial - expected
        self._serials.pop(message.actor, None)  # so that the longest silent comes first
        self._serials[message.actor] = message.serial + 1
        if len(self._serials) > MOST_ACTORS:
            del self._serials[oldest := next(iter(self._serials))]
            self.weight_lags.pop(oldest, None)
        return True

    def _store(self, message: Experience) -> None:
        counters = self._counters
        counters.env_steps += int(self._spec.layout.transitions(message.rows["last"]).sum())
        if self._spec.config["env"]["normalize_rewards"]:
            rewards = message.rows.get("rewards", message.rows["reward"])
            count_rewards(counters, rewards[:, -self._spec.layout.segment_steps :])
        counters.episodes += len(message.returns)
        counters.successes += sum(message.successes)
        self.recent_returns.extend(message.returns)
        self.recent_successes.extend(message.successes)
        self.weight_lags[message.actor] = max(0, counters.updates - message.updates)
        if message.results:
            for level in self._examiner.newly_passed(message.results, counters.passed_levels):
                log.info("Passed the level %r.", level)
                counters.passed_levels += (level,)
        self._replay.add(message)
