"""The options of `apex slurm`. This module imports nothing slow."""

import functools
import re
from dataclasses import dataclass, fields
from typing import Any

import click

from apex_mesh.common.base.options import MOST_ENVS, Command, Words, option, with_options

_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


@dataclass(frozen=True)
class Resources:
    """What to ask Slurm for."""

    actor_jobs: int
    actor_envs: int | None
    cpus: int
    time: int | None
    """In seconds."""
    partition: str | None
    learner_sbatch: tuple[str, ...]
    actor_sbatch: tuple[str, ...]


def _seconds(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    """By sbatch's rules. After days come hours, and otherwise two numbers start with minutes."""
    if text is None:
        return None
    if not (match := _TIME.fullmatch(text.strip())):
        raise click.BadParameter("write minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS.")
    days, *clock = match.groups()
    units = (3600, 60, 1) if days or clock[2] else (60, 1, 0)
    return 86400 * int(days or 0) + sum(u * int(n or 0) for u, n in zip(units, clock, strict=True))


def resource_options(command: Command) -> Command:
    """Add these options, and pass them on as `resources`."""

    @functools.wraps(command)
    def with_resources(**rest: Any) -> Any:
        given = {field.name: rest.pop(field.name) for field in fields(Resources)}
        return command(resources=Resources(**given), **rest)

    count, words = click.IntRange(1), {"multiple": True, "type": Words(), "metavar": "OPTION"}
    return with_options(
        with_resources,
        option("--actors", "actor_jobs", type=count, default=4, help="Actor jobs (4)."),
        option(
            "--envs",
            "actor_envs",
            type=click.IntRange(1, MOST_ENVS),
            help="The most copies of the env in each job (chosen from its speed).",
        ),
        option("--cpus", type=count, default=2, help="Cores for each job (2)."),
        option("--time", callback=_seconds, help="Each job's time limit, as sbatch takes it."),
        option("--partition", help="The partition for all jobs."),
        option("--learner-sbatch", **words, help="For the learner, such as --gpus=1. Repeatable."),
        option("--actor-sbatch", **words, help="For the actors, such as --mem=4G. Repeatable."),
    )
