"""Child processes that end with their parent, however it ends."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from apex_mesh.common.base.platforms import confine

# It waits in the child's process group until its input ends, which means that the parent is gone.
# Then it does what `Child.stop` does. Unlike the child, it cannot be stuck in an env.
_GUARD = """
trap "" HUP
read -r _
kill -TERM "$1"; kill -CONT "$1"
left=$2
while [ "$left" -gt 0 ] && kill -0 "$1"; do sleep 1; left=$((left - 1)); done
kill -KILL 0
"""


def python_module(name: str, *arguments: str) -> list[str]:
    # -P: a user's random.py or redis.py in the working directory must not shadow ours.
    return [sys.executable, "-P", "-m", name, *arguments]


def without_options(environment: Mapping[str, str]) -> dict[str, str]:
    """For a child that is given all its options."""
    return {key: value for key, value in environment.items() if not key.startswith("APEX_")}


def error_in(line: str) -> str | None:
    """Our message or a traceback's end, if this line of a child's output is one."""
    return line.removeprefix("Error: ") if re.match(r"[\w.]*(Error|Exception)\b", line) else None


class Child:
    """Owns a process group, and a thread that relays its output. The main thread calls it."""

    def __init__(
        self,
        command: Sequence[str],
        on_line: Callable[[str], object],
        environment: Mapping[str, str] | None = None,
        grace: int = 5,
    ) -> None:
        """Once it is asked to stop, the child has `grace` seconds before it is killed."""
        self._grace = grace
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,  # Ctrl-C reaches the parent alone, which stops all in order
        )
        self._guard = subprocess.Popen(
            ["sh", "-c", _GUARD, "apex-guard", str(self._process.pid), str(grace)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=self._process.pid,
        )
        self._reader = threading.Thread(target=self._relay, args=[on_line], daemon=True)
        self._reader.start()

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def give_way(self) -> None:
        """Let other processes go before its whole group when the cores are all busy."""
        with suppress(ProcessLookupError, PermissionError):  # it has ended, or gives way already
            os.setpriority(os.PRIO_PGRP, self._process.pid, os.getpriority(os.PRIO_PROCESS, 0) + 10)

    def confine(self, cores: Sequence[int]) -> None:
        """Right after its start, so that its own children inherit this."""
        confine(self._process.pid, cores)

    def ask_to_stop(self) -> None:
        self._process.terminate()
        self._process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        if self._guard.returncode is not None:
            return
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._grace)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with any simulator that it started
        self._process.wait()
        self._guard.communicate()
        self._reader.join(1.0)

    def _relay(self, on_line: Callable[[str], object]) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            for line in output:
                on_line(line.rstrip("\n"))
