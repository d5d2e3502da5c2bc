"""Command-line options that several commands share. This module imports nothing slow."""

import functools
import json
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import click

from apex_mesh.common.base.errors import ConfigError

Command = Callable[..., Any]
COMMAND_VARIABLE = "_APEX_MESH_COMMAND"


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    """A click option that `APEX_<FLAG>` in the environment also sets."""
    variable = "APEX_" + flag.lstrip("-").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


def with_options(command: Command, *options: Callable[[Command], Command]) -> Command:
    return functools.reduce(lambda inner, add: add(inner), reversed(options), command)


class Words(click.types.StringParamType):
    """For repeatable options: their environment variable is split as a shell would."""

    def split_envvar_value(self, rv: str) -> Sequence[str]:
        try:
            return shlex.split(rv)
        except ValueError as error:
            raise ConfigError(f"Cannot split {rv!r} into words: {error}.") from None


@dataclass(frozen=True)
class Address:
    """Where a run lives."""

    url: str = field(repr=False)
    run: str = "default"
    wait: float = 10.0
    """How long to try for a first answer."""
    password: str | None = field(default=None, repr=False)
    """For a URL that has none."""


def bracketed(host: str) -> str:
    """A host as URLs write it."""
    return f"[{host.strip('[]')}]" if ":" in host else host


def _check_run_name(context: click.Context, parameter: click.Parameter, name: str) -> str:
    if not name or ":" in name:  # with a colon, one run's keys could be another's
        raise click.BadParameter("it must not be empty or hold a colon.")
    return name


run_option = option(
    "--run",
    default="default",
    metavar="NAME",
    callback=_check_run_name,
    help="The run's name. Runs with different names can share one Redis.",
)


import_option = option(
    "--import",
    "imports",
    multiple=True,
    type=Words(),
    metavar="MODULE",
    help="A module with the run's env, network, agent or controller, or its FMU. Repeatable.",
)


def _was_typed(name: str) -> bool:
    """Whether an option is on the command line, which beats the environment."""
    source = click.get_current_context().get_parameter_source(name)
    return source == click.core.ParameterSource.COMMANDLINE


def redis_options(command: Command) -> Command:
    """Add the options that locate a run, and pass them on as `address`."""

    @functools.wraps(command)
    def with_address(
        redis_host: str | None,
        redis_port: int | None,
        redis_url: str | None,
        redis_wait: float,
        run: str,
        **rest: Any,
    ) -> Any:
        if redis_url and (redis_host or redis_port):
            url_typed = _was_typed("redis_url")
            if url_typed == (_was_typed("redis_host") or _was_typed("redis_port")):
                raise ConfigError("Give either --redis-url or --redis-host and --redis-port.")
            redis_url = redis_url if url_typed else None
        host = redis_host or "localhost"
        if "/" in host or "@" in host or host.count(":") == 1:
            raise ConfigError("--redis-host takes a host alone. See --redis-port and --redis-url.")
        url = redis_url or f"redis://{bracketed(host)}:{redis_port or 6379}"
        password = os.environ.get("APEX_REDIS_PASSWORD")  # no option: others can read commands
        return command(address=Address(url, run, redis_wait, password), **rest)

    return with_options(
        with_address,
        option("--redis-host", metavar="HOST", help="Redis's host; localhost if not given."),
        option("--redis-port", type=click.IntRange(1, 65535), help="Its port; 6379 if not given."),
        option("--redis-url", metavar="URL", help="A redis://, rediss:// or unix:// URL instead."),
        option(
            "--redis-wait",
            type=click.FloatRange(0),
            default=Address.wait,
            metavar="SECONDS",
            show_default=True,
            help="How long to try for a first answer from Redis.",
        ),
        run_option,
    )


def with_own_command(environment: dict[str, str]) -> dict[str, str]:
    """For a child, which records the command that the user typed and not its own."""
    return {COMMAND_VARIABLE: json.dumps(sys.orig_argv)} | environment


MOST_ENVS = 4096
local_option = click.option(
    "--local", is_flag=True, hidden=True, help="`apex train` started this role."
)
suspended_option = click.option(
    "--suspended-status",
    default=0,
    hidden=True,
    help="The exit status after a signal, for a supervisor that restarts only what has failed.",
)
