"""A run's keys in Redis, and a connection that waits out faults."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import redis
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection
from redis.retry import Retry

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop, Stopped

log = logging.getLogger(__name__)
T = TypeVar("T")

Key = Literal[
    "experience",
    "plan",
    "plan:id",
    "params",
    "params:version",
    "params:turns",
    "learner",
    "finished",
    "closing",
    "allowance:steps",
    "allowance:episodes",
    "status",
    "history",
    "evaluation",
    "evaluation:version",
    "evaluation:claims",
    "evaluation:episodes",
    "actors",
    "actors:seen",
    "actors:order",
]

LEASE_SECONDS = 5.0
"""How long a silent learner or actor still counts as alive."""
SOCKET_SECONDS = 10.0
PIECE_BYTES, BUFFERED_BYTES, BYTES_PER_TIMEOUT = 2**16, 2**23, 2**20
LEAST_LIMIT = 2**20
"""The lowest that `proto-max-bulk-len` can be."""
_PASSING_FAULTS = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.exceptions.OutOfMemoryError,
    redis.exceptions.ReadOnlyError,
    redis.exceptions.MasterDownError,
)
_PASSING_REPLIES = re.compile(
    r"\b(READONLY|MASTERDOWN|MISCONF|NOREPLICAS|UNBLOCKED|BUSY|LOADING)\b|read only replica"
)
"""Those that redis-py has no class for, or that come wrapped in the error of a script."""


class _InPieces(AbstractConnection):
    """Python's timeout covers a whole `sendall`. This way it only ends a send that has stalled."""

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        pieces = [
            memoryview(part)[start : start + PIECE_BYTES]
            for part in command
            for start in range(0, len(part), PIECE_BYTES)
        ]
        super().send_packed_command(pieces, check_health)  # type: ignore[no-untyped-call]
        # The reply also waits for what is still in the buffers of the kernel or of a tunnel.
        buffered = min(sum(map(len, pieces)), BUFFERED_BYTES) // BYTES_PER_TIMEOUT
        if (socket := self._sock) and socket.gettimeout() != SOCKET_SECONDS * (1 + buffered):
            socket.settimeout(SOCKET_SECONDS * (1 + buffered))


@dataclass(frozen=True)
class Signals:
    """The small keys that an actor polls. None stands for a key that is not there."""

    learner: str | None
    plan: str | None
    weights: str | None
    evaluation: str | None
    finished: str | None
    closing: str | None
    steps_left: str | None
    episodes_left: str | None
    queue_length: int


class Broker:
    """Owns a pool of connections to Redis. Any thread may call it."""

    def __init__(self, address: Address, stop: Stop, patient: bool = True) -> None:
        """Once Redis has answered, a `patient` broker waits for it for as long as it takes."""
        self.run, self._stop = address.run, stop
        try:
            # redis-py's own retries would repeat an RPUSH behind our back.
            self._client = redis.Redis.from_url(
                address.url,
                password=address.password,
                protocol=2,
                retry=Retry(NoBackoff(), 0),
                socket_timeout=SOCKET_SECONDS,
                socket_connect_timeout=3.0,
            )
            pool: Any = self._client.connection_pool
            pool.connection_class = type("Connection", (_InPieces, pool.connection_class), {})
            pool.make_connection()  # checks the URL's parameters
        except (ValueError, TypeError):  # its text may quote a part of the password
            raise ConfigError(
                "The Redis URL is malformed. Write redis://[[USER]:PASSWORD@]HOST[:PORT], the "
                "same with rediss://, or unix://PATH, and percent-encode the password."
            ) from None
        where = self._client.connection_pool.connection_kwargs
        self.place = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"
        self._down, self._longest_string = False, LEAST_LIMIT
        self.outages = 0
        """After each, Redis may have lost the latest writes."""
        self._give_up_at: float | None = time.monotonic() + address.wait
        self.call(lambda client: client.ping())
        if self.call(_is_a_cluster):
            raise ConfigError(
                f"{self.place} is a Redis Cluster, which is not supported. Use a single Redis, "
                "with replicas if you like."
            )
        self._give_up_at = None if patient else 0.0

    def key(self, name: Key) -> str:
        return f"apex:{self.run}:{name}"

    def call(self, command: Callable[[redis.Redis], T]) -> T:
        """Run `command`, again and again while Redis is away. It must be safe to repeat."""
        pause = 0.05
        while True:
            was_down = self._down  # a reply from before another thread's fault proves nothing
            try:
                result = command(self._client)
            except redis.AuthenticationError as error:
                raise RunError(f"Redis at {self.place} refused the login: {error}") from None
            except redis.RedisError as error:
                if not (isinstance(error, _PASSING_FAULTS) or _PASSING_REPLIES.search(str(error))):
                    raise RunError(f"Redis at {self.place} refused a command: {error}") from None
                # After a failover, only a new connection leads to the new primary.
                self._client.connection_pool.disconnect(inuse_connections=False)
                self._wait_out(error, pause)
                pause = min(2 * pause, 2.0)
            else:
                if was_down and self._down:
                    self._down, self.outages = False, self.outages + 1
                    log.info("Redis at %s answers again.", self.place)
                return result

    def _wait_out(self, error: Exception, pause: float) -> None:
        if self._stop.requested:
            raise Stopped
        if self._give_up_at is not None and time.monotonic() >= self._give_up_at:
            raise RunError(f"Cannot reach Redis at {self.place}: {error}") from None
        if not self._down:
            self._down = True
            log.warning("Waiting for Redis at %s: %s", self.place, error)
        self._stop.sleep(pause)

    def get(self, name: Key) -> bytes | None:
        value: Any = self.call(lambda client: client.get(self.key(name)))
        return value  # type: ignore[no-any-return]

    def script(self, source: str, names: list[Key], *arguments: bytes | str | float) -> Any:
        keys = [self.key(name) for name in names]
        self._require_room(max((len(a) for a in arguments if isinstance(a, bytes)), default=0))
        return self.call(lambda client: client.eval(source, len(keys), *keys, *arguments))

    def signals(self) -> Signals:
        names: list[Key] = [
            "learner",
            "plan:id",
            "params:version",
            "evaluation:version",
            "finished",
            "closing",
            "allowance:steps",
            "allowance:episodes",
        ]

        def read(client: redis.Redis) -> list[Any]:
            pipeline = client.pipeline(transaction=False)
            pipeline.mget([self.key(name) for name in names])
            pipeline.llen(self.key("experience"))
            return pipeline.execute()

        values, queue_length = self.call(read)
        texts = [value and value.decode(errors="replace") for value in values]
        return Signals(*texts, queue_length=queue_length)  # type: ignore[misc]

    def queue_length(self) -> int:
        length: Any = self.call(lambda client: client.llen(self.key("experience")))
        return int(length)

    def push(self, message: bytes) -> None:
        self._require_room(len(message))
        self.call(lambda client: client.rpush(self.key("experience"), message))

    def pop(self, most: int, seconds: float) -> list[bytes]:
        """Take up to `most` of the oldest messages, waiting up to `seconds` for the first.

        They are read first and removed afterwards, so a broken connection loses none. It may
        repeat some.
        """
        key, taken = self.key("experience"), list[bytes]()

        def take(client: Any) -> None:
            if taken:  # this is a retry, and nobody knows whether they were removed
                client.ping()
                return
            taken.extend(client.lrange(key, 0, most - 1))
            if (
                not taken
                and (first := client.blmove(key, key, seconds, "LEFT", "LEFT")) is not None
            ):
                taken.append(first)  # it has stayed in the list
            try:
                if taken:
                    client.ltrim(key, len(taken), -1)
            except redis.ResponseError:  # it says that they were not
                taken.clear()
                raise

        self.call(take)
        return taken

    def _require_room(self, size: int) -> None:
        """Redis would just close the connection. It holds a bit's offset to the same limit, and
        tells that even where CONFIG is forbidden.
        """

        def fits(client: Any) -> bool:
            try:
                client.getbit(self.key("plan:id"), 8 * (size - 1))
            except redis.ResponseError as error:
                return "bit offset" not in str(error)
            return True

        if size > self._longest_string:
            if not self.call(fits):
                raise ConfigError(
                    f"The weights or a message take {size:,} bytes, which is more than Redis at "
                    f"{self.place} takes at once. Raise its proto-max-bulk-len, or use a smaller "
                    "network or actor.segment."
                )
            self._longest_string = size


def _is_a_cluster(client: Any) -> bool:
    with suppress(redis.ResponseError):  # INFO may be forbidden
        return bool(client.info("cluster").get("cluster_enabled"))
    return False
