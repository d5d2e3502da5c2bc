"""`apex train`: the same processes as a distributed run, started and stopped together.

The learner and an actor start first, and side by side. This process never loads torch, and loads
the rest of what it needs after them.
"""

import os
import signal
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from rich.console import Console

from apex_mesh.actor.__main__ import main as actor_command
from apex_mesh.cli.children import Child, python_module
from apex_mesh.cli.dashboard.options import Display
from apex_mesh.cli.listening import VARIABLE, Listener
from apex_mesh.cli.private_redis import private_redis
from apex_mesh.cli.supervision import LocalFleet, Supervised
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.modules import modules_named
from apex_mesh.common.base.options import Address, with_own_command
from apex_mesh.common.base.process import Stop, Stopped
from apex_mesh.common.base.tables import read_toml, write_toml
from apex_mesh.common.workers.output import ENV_OUTPUT
from apex_mesh.learner.__main__ import main as learner_command
from apex_mesh.learner.options import Request

SHOWN_CHARACTERS = 2000
SAVE_SECONDS = 120
"""How long the learner may take over its last checkpoint, and an actor over closing its envs."""


def launch(
    request: Request,
    run: str,
    display: Display | None,
    listener: Listener | None,
    resolved: Path | None,
    stop: Stop,
) -> None:
    """Train to the end. The learner checks the settings, and reports any mistake in them."""
    asked = request.tables()
    console = Console(markup=False, highlight=False, emoji=False)
    with ExitStack() as stack:
        server, url = stack.enter_context(private_redis(listener))
        address = Address(url, run, password=listener.password if listener else None)
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "config.toml")
        write_toml(config, asked)
        resolved = resolved or config.with_name("resolved.toml")
        output = config.with_name("env.log")
        stack.callback(_show_if_unclaimed, output)
        start = partial(_start_role, _environment(address) | {ENV_OUTPUT: str(output)}, console)

        def start_learner() -> Child:
            options = ["--local", f"--resolved={resolved}"] + [f"--config={config}"] * bool(asked)
            options += [f"--run-dir={request.run_dir}"] if request.run_dir else []
            options += ["--no-progress"] * console.is_terminal
            return start("learner", *options, grace=SAVE_SECONDS)

        others = stack.enter_context(ExitStack())  # they stop after the learner
        learner = stack.enter_context(closing(Supervised("The learner", start_learner)))
        start_actor = partial(start, "actor", "--local", grace=SAVE_SECONDS)
        fleet = others.enter_context(closing(LocalFleet(start_actor)))
        fleet.allow(modules_named(asked))
        fleet.grow_to(1)
        while not (resolved.exists() or stop.requested) and learner.goes_on():
            stop.sleep(0.02)  # the cores are theirs while they load torch
        if resolved.exists():
            tables = read_toml(resolved)
            fleet.allow(modules_named(tables))  # a resumed run may name more
            from apex_mesh.cli.watching import see_off, watch
            from apex_mesh.common.runs.sizing import local_actors
            from apex_mesh.common.runs.validation import parse_identity

            identity = parse_identity(tables)
            fleet.grow_to(local_actors(identity.run, identity.env.isolate))
            if display:  # not supervised: the run goes on without it
                arguments = *fleet.imports, *display.arguments()
                others.callback(start("cli", "dashboard", *arguments).stop)
            if listener:
                print(listener.invitation(run, fleet.imports), flush=True)
            with suppress(Stopped):
                watch(address, server, learner, fleet, console, stop)
                if listener:
                    see_off(address, stop)
    _check_exit(learner, stop)


def _show_if_unclaimed(output: Path) -> None:
    """A run that never got a folder may have been refused for what its env has printed."""
    if output.exists() and not output.is_symlink():
        sys.stderr.write(output.read_text(errors="replace")[-SHOWN_CHARACTERS:])


def _environment(address: Address) -> dict[str, str]:
    """Without the options' own variables, which children must not read again."""
    read = {option.envvar for option in [*actor_command.params, *learner_command.params]}
    kept = {name: os.environ[name] for name in os.environ.keys() - read - {VARIABLE}}
    own = {"APEX_REDIS_URL": address.url, "APEX_RUN": address.run, "PYTHONUNBUFFERED": "1"}
    return with_own_command(kept) | own | ({VARIABLE: address.password} if address.password else {})


def _start_role(
    environment: dict[str, str], console: Console, role: str, *arguments: str, grace: int = 5
) -> Child:
    def relay(line: str) -> None:
        if line.startswith("Error: "):
            print(line, file=sys.stderr)
        else:
            console.out(line)

    return Child(python_module(f"apex_mesh.{role}", *arguments), relay, environment, grace)


def _check_exit(learner: Supervised, stop: Stop) -> None:
    """The learner has given its reason already, unless a signal ended it."""
    status = learner.child.exit_status or 0
    if status > 0:
        sys.exit(status)
    stopped_before_it_could_listen = stop.requested and status == -signal.SIGTERM
    if status < 0 and not stopped_before_it_could_listen:
        raise RunError(f"{learner.ending}. The same command resumes what was saved before.")
