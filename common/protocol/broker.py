"""A run's keys in Redis, and a connection that waits out faults."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import redis
from redis.backoff import NoBackoff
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
    "learner",
    "finished",
    "closing",
    "allowance:steps",
    "allowance:episodes",
    "status",
    "history",
    "evaluation",
    "evaluation:version",
    "evaluation:lease",
    "evaluation:score",
    "evaluation:claims",
    "evaluation:episodes",
    "actors",
    "actors:seen",
]

LEASE_SECONDS = 5.0
"""How long a silent learner, evaluator or actor still counts as alive."""
SOCKET_SECONDS = 10.0
_PASSING_FAULTS = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.exceptions.OutOfMemoryError,
)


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
            self._client.connection_pool.make_connection()  # checks the URL's parameters
        except (ValueError, TypeError):  # its text may quote a part of the password
            raise ConfigError(
                "The Redis URL is malformed. Write redis://[[USER]:PASSWORD@]HOST[:PORT], the "
                "same with rediss://, or unix://PATH, and percent-encode the password."
            ) from None
        where = self._client.connection_pool.connection_kwargs
        self.place = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"
        self._down = False
        self._give_up_at: float | None = time.monotonic() + address.wait
        self.call(lambda client: client.ping())
        self._give_up_at = None if patient else 0.0

    def key(self, name: Key) -> str:
        return f"apex:{self.run}:{name}"

    def call(self, command: Callable[[redis.Redis], T]) -> T:
        """Run `command`, again and again while Redis is away. It must be safe to repeat."""
        pause = 0.05
        while True:
            try:
                result = command(self._client)
            except redis.AuthenticationError as error:
                raise RunError(f"Redis at {self.place} refused the login: {error}") from None
            except _PASSING_FAULTS as error:
                self._wait_out(error, pause)
                pause = min(2 * pause, 2.0)
            except redis.RedisError as error:
                raise RunError(f"Redis at {self.place} refused a command: {error}") from None
            else:
                if self._down:
                    self._down = False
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
        self.call(lambda client: client.rpush(self.key("experience"), message))

    def pop(self, most: int, seconds: float) -> list[bytes]:
        """Take up to `most` of the oldest messages, waiting up to `seconds` for the first."""
        key = self.key("experience")

        def take(client: redis.Redis) -> list[bytes]:
            pipeline = client.pipeline(transaction=False)  # a full Redis refuses transactions
            for _ in range(most):
                pipeline.lpop(key)
            messages = [message for message in pipeline.execute() if message is not None]
            if messages:
                return messages
            arrival: Any = client.blpop([key], seconds)
            return [arrival[1]] if arrival else []

        return self.call(take)
