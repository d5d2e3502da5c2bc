"""Makes a learner the only writer of its run's keys."""

import secrets
import threading
import time

from apex_mesh.common.base.errors import Busy, RunError
from apex_mesh.common.base.process import Stop, Stopped
from apex_mesh.common.protocol.broker import LEASE_SECONDS, Broker, Key

Values = dict[Key, bytes | str]
"""What to set each key to. An empty value deletes its key."""
_ONLY_OURS: tuple[Key, ...] = (
    *("plan", "plan:id", "params", "params:version"),
    *("evaluation", "evaluation:version", "closing"),
)
"""Actors never change these, so writing them again undoes nothing."""

# KEYS: the lease, then the keys to write. ARGV: the holder expected, our id, seconds, the values.
_WRITE = """
local holder = redis.call('GET', KEYS[1]) or ''
if holder ~= ARGV[1] and holder ~= ARGV[2] then return holder end
redis.call('DEL', KEYS[1]) -- a full Redis lets a script go on if its first write frees memory
redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])
for i = 2, #KEYS do
    local value = ARGV[i + 2]
    if value == '' then redis.call('DEL', KEYS[i]) else redis.call('SET', KEYS[i], value) end
end
return ARGV[2]
"""


class Lease:
    """Owns the learner's id and the values that it has written. Any thread may call it: each write
    checks and renews the lease in one atomic step.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.id = secrets.token_hex(6)
        self._written: Values = {}
        self._lock, self._outages = threading.Lock(), broker.outages

    def acquire(self, values: Values, stop: Stop) -> None:
        """Write `values` once the run has no learner. A dead one's lease is waited out."""
        deadline = time.monotonic() + LEASE_SECONDS + 1
        while self._write_if(holder="", values=values) != self.id:
            if time.monotonic() > deadline:
                raise Busy(
                    f"Run {self._broker.run!r} at {self._broker.place} has a live learner. "
                    "Stop it, or give this run another name with --run."
                )
            stop.sleep(0.1)
            if stop.requested:
                raise Stopped
        self._written = {key: value for key, value in values.items() if value}

    def write(self, values: Values) -> None:
        with self._lock:
            self._written |= values
            outages = self._broker.outages
            holder = self._write_if(holder=self.id, values=values)
            if not holder:  # Redis came back empty, or this process was frozen for a while
                holder = self._write_if(holder="", values=self._written)
            elif holder == self.id and outages != self._outages:  # it may be a replica that lagged
                kept = {key: self._written[key] for key in _ONLY_OURS if self._written.get(key)}
                holder = self._write_if(holder="", values=kept)
            self._outages = outages
        if holder != self.id:
            raise RunError(f"Another learner has taken over run {self._broker.run!r}.")

    def renew(self) -> None:
        """It does not wait for a write under way, which on a slow link may outlast the lease."""
        if self._write_if(holder=self.id, values={}) != self.id:
            self.write({})

    def release(self, values: Values) -> None:
        """Write `values` and give up the lease, if it is still ours to give."""
        self._write_if(holder="", values=values | {"learner": ""})

    def _write_if(self, holder: str, values: Values) -> str:
        arguments = holder, self.id, int(LEASE_SECONDS), *values.values()
        found: bytes = self._broker.script(_WRITE, ["learner", *values], *arguments)
        return found.decode(errors="replace")
