"""Runs the installed commands as a user would."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

TESTS = Path(__file__).parents[1]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text())


def read_metrics(folder):
    path = folder / "metrics.jsonl"
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole_lines]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Commands:
    """Starts processes in `folder`, and ends those that a test leaves."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, program, *arguments, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("APEX_")}
        own = Path(sys.executable).parent / program
        log = self.folder / f"output-{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [own if own.exists() else program, *map(str, arguments)],
                cwd=self.folder,
                env=inherited | {"PYTHONPATH": str(TESTS)} | variables,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        process.output = log.read_text
        self.started.append(process)
        return process

    def run(self, program, *arguments, expect=0, **variables):
        process = self.start(program, *arguments, **variables)
        assert process.wait(200) == expect, process.output()
        return process.output()

    def end_all(self):
        for process in self.started:
            process.terminate()
        for process in self.started:
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()
            process.wait()
