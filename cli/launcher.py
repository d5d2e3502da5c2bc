"""`apex train`: the same processes as a distributed run, started and stopped together."""

import os
import signal
import sys
import tempfile
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import tomli_w
from rich.console import Console
from rich.live import Live

from apex_mesh.cli.children import Child, python_module
from apex_mesh.cli.dashboard.options import Display
from apex_mesh.cli.private_redis import private_redis
from apex_mesh.cli.progress import progress_table
from apex_mesh.cli.supervision import Supervised
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.modules import modules_named
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop, Stopped, Timer
from apex_mesh.common.protocol.broker import Broker, Key
from apex_mesh.common.protocol.status import Status
from apex_mesh.learner.job import Job

SAVE_SECONDS = 120
"""How long the learner may take over its last checkpoint."""


def launch(
    job: Job, run: str, actors: int, display: Display | None, variables: Collection[str], stop: Stop
) -> None:
    """Train to the end. `variables` are the options' own, which children must not read again."""
    console = Console(markup=False, highlight=False, emoji=False)
    with ExitStack() as stack:
        server, url = stack.enter_context(private_redis())
        environment = {name: value for name, value in os.environ.items() if name not in variables}
        environment |= {"APEX_REDIS_URL": url, "APEX_RUN": run, "PYTHONUNBUFFERED": "1"}

        def start(role: str, *arguments: str, grace: int = 5) -> Child:
            command = python_module(f"apex_mesh.{role}", *arguments)
            return Child(command, console.out, environment, grace)

        def start_actor() -> Child:
            actor = start("actor", *imports)
            actor.give_way()  # a learner thread that is held up holds up the others
            return actor

        def start_learner() -> Child:
            options = f"--config={config}", f"--run-dir={job.folder.path}"
            drawn = ["--no-progress"] if console.is_terminal else []
            return start("learner", *options, *drawn, grace=SAVE_SECONDS)

        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "config.toml")
        config.write_text(tomli_w.dumps(job.config.to_tables()), encoding="utf-8")
        imports = [f"--import={module}" for module in modules_named(job.config.to_tables())]
        if display:  # not supervised: the run goes on without it
            stack.callback(start("cli", "dashboard", *imports, *display.arguments()).stop)
        fleet = [
            stack.enter_context(closing(Supervised("An actor", start_actor))) for _ in range(actors)
        ]
        for actor in fleet:
            stack.callback(actor.ask_to_stop)  # all at once, before any is waited for
        learner = stack.enter_context(closing(Supervised("The learner", start_learner)))
        with suppress(Stopped):
            broker = Broker(Address(url, run), stop, patient=False)
            _watch(server, learner, fleet, broker, console, stop)
    _check_exit(learner, stop)


def _watch(
    server: Supervised,
    learner: Supervised,
    fleet: list[Supervised],
    broker: Broker,
    console: Console,
    stop: Stop,
) -> None:
    def read(key: Key) -> bytes | None:
        with suppress(RunError):  # Redis has just died
            return broker.get(key)
        return None

    redraws = Timer(0.25)
    with Live(progress_table(None), console=console, auto_refresh=False, transient=True) as live:
        while not stop.requested:
            server.revive()
            if (status := learner.child.exit_status) is not None:
                if status >= 0:  # it has finished, or said why it cannot
                    return
                learner.revive()
            for actor in fleet:
                if actor.child.exit_status is not None and not read("finished"):
                    actor.revive()
            if console.is_terminal and redraws.due() and (text := read("status")):
                live.update(progress_table(Status.model_validate_json(text)), refresh=True)
            stop.sleep(0.05)


def _check_exit(learner: Supervised, stop: Stop) -> None:
    """The learner has given its reason already, unless a signal ended it."""
    status = learner.child.exit_status or 0
    if status > 0:
        sys.exit(status)
    stopped_before_it_could_listen = stop.requested and status == -signal.SIGTERM
    if status < 0 and not stopped_before_it_could_listen:
        raise RunError(f"{learner.ending}. The same command resumes what was saved before.")
