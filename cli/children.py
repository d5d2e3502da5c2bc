"""Child processes that end with their parent."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _end_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def python_module(name: str, *arguments: str) -> list[str]:
    # -P: a user's random.py or redis.py in the working directory must not shadow ours.
    return [sys.executable, "-P", "-m", name, *arguments]


class Child:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        on_line: Callable[[str], object],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,  # Ctrl-C reaches the parent alone, which stops all in order
            preexec_fn=_end_with_parent,
        )
        self._reader = threading.Thread(target=self._relay, args=[on_line], daemon=True)
        self._reader.start()

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def give_way(self) -> None:
        """Let other processes go first when the cores are all busy."""
        os.setpriority(os.PRIO_PROCESS, self._process.pid, os.getpriority(os.PRIO_PROCESS, 0) + 10)

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def stop(self, grace: float) -> None:
        """Ask the child to exit, and kill it if it has not within `grace` seconds."""
        self.ask_to_stop()
        try:
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)  # with any simulator that it started
            self._process.wait()
        self._reader.join(1.0)

    def _relay(self, on_line: Callable[[str], object]) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            for line in output:
                on_line(line.rstrip("\n"))
