"""What runs inside the jobs. Slurm sends USR1 before a time limit, and they then requeue."""

import json
import logging
import os
import signal
import socket
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import click

from apex_mesh.cli.children import Child, python_module, without_options
from apex_mesh.cli.launcher import SAVE_SECONDS
from apex_mesh.cli.listening import VARIABLE, listen_at, password
from apex_mesh.cli.slurm.cluster import Jobs, device_option, own_id, slurm
from apex_mesh.cli.supervision import LocalFleet
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.modules import modules_named
from apex_mesh.common.base.process import Stop, Timer, start_role
from apex_mesh.common.base.tables import merge, read_toml
from apex_mesh.common.runs.folder import RunFolder, write_atomically
from apex_mesh.common.runs.records import read_summary

log = logging.getLogger("apex_mesh.slurm")
PAUSE_SECONDS, QUEUE_SECONDS = 0.5, 30


class Job:
    """Owns what Slurm has signalled to this job. The main thread calls it."""

    def __init__(self) -> None:
        self.stop, self._time_is_up = start_role("slurm"), False
        signal.signal(signal.SIGUSR1, self._note_time_limit)

    def start(self, module: str, *arguments: str) -> Child:
        environment = without_options(os.environ) | {VARIABLE: password(), "PYTHONUNBUFFERED": "1"}
        command = python_module(f"apex_mesh.{module}", *arguments)
        return Child(command, lambda line: print(line, flush=True), environment, 2 * SAVE_SECONDS)

    def requeue_if_time_is_up(self) -> None:
        """After a preemption Slurm does that by itself, and after scancel nobody should."""
        if self._time_is_up:
            log.info("The time limit is near, so this job goes back into the queue.")
            slurm("scontrol", "requeue", own_id(os.environ))

    def _note_time_limit(self, *_: object) -> None:
        self._time_is_up = True
        self.stop.request()


@click.group()
def main() -> None:
    """The jobs of `apex slurm`."""


@main.command()
@click.argument("run_dir", type=click.Path(path_type=Path))
def learner(run_dir: Path) -> None:
    job, jobs, folder = Job(), Jobs(run_dir), RunFolder(run_dir)
    port = listen_at("0.0.0.0:0").port
    options = f"--config={jobs.settings}", f"--run-dir={run_dir}", f"--listen=0.0.0.0:{port}"
    training = job.start(
        "cli", "train", *options, *device_option(read_toml(jobs.settings), os.environ)
    )
    saved = read_toml(folder.config) if folder.config.exists() else {}
    imports = [f"--import={name}" for name in modules_named(merge(saved, read_toml(jobs.settings)))]
    address = f"--redis-host={socket.gethostname()}", f"--redis-port={port}", *imports
    write_atomically(jobs.address, json.dumps(address).encode())
    while training.exit_status is None and not job.stop.requested:
        job.stop.sleep(PAUSE_SECONDS)
    jobs.address.unlink()
    training.stop()
    summary = read_summary(folder.summary)
    if job.stop.requested and not (
        summary and summary.state == "finished" and not training.exit_status
    ):
        job.requeue_if_time_is_up()
    else:
        jobs.cancel("actor")
    sys.exit(training.exit_status and 1)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.argument("options", nargs=-1)
def actor(run_dir: Path, options: tuple[str, ...]) -> None:
    """It follows the learner from node to node, for as long as that has a job."""
    job, jobs = Job(), Jobs(run_dir)
    watch = LearnerWatch(jobs, job.stop)
    while address := watch.next_address():
        words = *address, *options, "--one-run", "--redis-wait=inf", "--suspended-status=143"
        with closing(LocalFleet(partial(job.start, "actor", *words))) as fleet:
            fleet.grow_to(1)
            (acting,) = fleet.actors
            while watch.still_at(address):
                if (status := acting.child.exit_status) in (0, ConfigError.exit_code):
                    sys.exit(status)
                try:
                    fleet.revive(acting)
                except RunError:
                    raise RunError(f"{acting.ending} too often. The run goes on.") from None
    job.requeue_if_time_is_up()


class LearnerWatch:
    """Owns the time of the next question to Slurm, which dislikes being asked often."""

    def __init__(self, jobs: Jobs, stop: Stop) -> None:
        self._jobs, self._stop, self._questions = jobs, stop, Timer(QUEUE_SECONDS)

    def next_address(self) -> list[str] | None:
        """None once this job is to end."""
        while self._goes_on():
            if address := self._address():
                return address
        return None

    def still_at(self, address: list[str]) -> bool:
        return self._goes_on() and self._address() == address

    def _goes_on(self) -> bool:
        self._stop.sleep(PAUSE_SECONDS)
        with suppress(RunError):  # the controller may be away for a while
            if self._questions.due() and not self._jobs.queued("learner"):
                log.info("The learner's job has ended.")
                self._stop.request()
        return not self._stop.requested

    def _address(self) -> list[str] | None:
        with suppress(OSError):
            return list(json.loads(self._jobs.address.read_bytes()))
        return None


if __name__ == "__main__":
    main()
