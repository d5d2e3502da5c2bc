import signal
import sys
from contextlib import closing

import psutil
import pytest

from apex_mesh.cli import supervision
from apex_mesh.cli.children import Child
from apex_mesh.cli.supervision import Supervised
from apex_mesh.common.base.errors import RunError
from support.commands import is_running
from support.parts import wait_until

PARENT = """
import time
from apex_mesh.cli.children import Child
Child(["sh", "-c", "trap '' TERM; sleep 600 & echo ready; wait"], print, grace=1)
time.sleep(600)
"""


@pytest.mark.parametrize("frozen", [False, True])
def test_a_child_that_ignores_signals_and_its_own_child_end_with_a_killed_parent(commands, frozen):
    parent = commands.start(sys.executable, "-uc", PARENT)
    wait_until(lambda: "ready" in parent.output())
    wait_until(lambda: len(psutil.Process(parent.pid).children()) == 2)
    family = psutil.Process(parent.pid).children(recursive=True)
    if frozen:
        min(family, key=lambda process: "apex-guard" in process.cmdline()).send_signal(
            signal.SIGSTOP
        )
    parent.kill()
    wait_until(lambda: not any(map(is_running, family)))


def test_restarts_are_bounded_within_a_span_of_time(monkeypatch):
    starts = []

    def revive():
        wait_until(lambda: crashing.child.exit_status)
        crashing.revive()

    command = "sh", "-c", "echo started; exit 7"
    with closing(Supervised("It", lambda: Child(command, starts.append))) as crashing:
        for _ in range(3):
            revive()
        with pytest.raises(RunError, match="It exited with status 7 after 3 restarts"):
            revive()
        assert len(starts) == 4
        monkeypatch.setattr(supervision, "WITHIN_SECONDS", 0)
        revive()
        wait_until(lambda: len(starts) == 5)
