"""The replay thread's work: takes messages from Redis, checks them, and stores the good ones."""

from collections import deque
from typing import NamedTuple

from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Experience, RunSpec
from apex_mesh.common.protocol.wire import BadMessage
from apex_mesh.replay.store import Store

WAIT_SECONDS = 0.1
COUNTED = {"last", "terminal", "reward", "rewards", "costs"}
"""The columns that a receipt keeps. A burst of whole messages with images would be huge."""
MOST_ACTORS = 10_000
"""Each restart of an actor brings a new id, so old ones are forgotten."""


class Receipt(NamedTuple):
    """What became of one message. With neither `stored` nor `error`, it was a repeat."""

    stored: Experience | None = None
    error: BadMessage | None = None
    lost: int = 0
    """The messages that are missing before it in its actor's numbering."""
    ours: bool = True
    """Whether it could be read, and was made for this run."""


class Drain:
    """Owns each actor's next message number. The replay thread repeats `step`.

    It counts nothing: it leaves a receipt for each message, for another thread to take.
    """

    def __init__(
        self,
        broker: Broker,
        spec: RunSpec,
        store: Store,
        serials: dict[str, int],
        with_obs: bool = False,
    ) -> None:
        self._kept = COUNTED | {"obs"} if with_obs else COUNTED
        self._broker, self._spec, self._store, self.serials = broker, spec, store, serials
        self._max_bytes = spec.layout.message_bytes
        self.receipts: deque[Receipt] = deque()

    def step(self) -> None:
        if wanted := self._store.wait_for_room(WAIT_SECONDS):
            for blob in self._broker.pop(wanted, WAIT_SECONDS):
                self._take(blob)

    def _take(self, blob: bytes) -> None:
        receipt = self._inspect(blob)
        if (message := receipt.stored) is None:
            self.receipts.append(receipt)
            return
        rows = {name: message.rows[name] for name in self._kept & message.rows.keys()}
        slim = message.model_copy(update={"rows": rows, "windows": {}, "gradients": {}})
        self.receipts.append(receipt._replace(stored=slim))
        self._store.add(message)

    def _inspect(self, blob: bytes) -> Receipt:
        try:
            message = Experience.decode(blob, self._max_bytes)
            if message.plan != self._spec.id:
                raise BadMessage("it was made for another task or other settings")
        except BadMessage as error:
            return Receipt(error=error, ours=False)
        if (lost := message.serial - self.serials.get(message.actor, message.serial)) < 0:
            return Receipt()
        self._expect_the_next(message)
        try:
            self._spec.layout.check(message.rows, message.windows, message.gradients)
        except BadMessage as error:
            return Receipt(error=error, lost=lost)
        return Receipt(message, lost=lost)

    def _expect_the_next(self, message: Experience) -> None:
        self.serials.pop(message.actor, None)  # so that the longest silent comes first
        self.serials[message.actor] = message.serial + 1
        if len(self.serials) > MOST_ACTORS:
            del self.serials[next(iter(self.serials))]
