"""Writes the two batch scripts, and submits them."""

import shlex
from contextlib import suppress
from math import ceil

import click

from apex_mesh.cli.children import python_module
from apex_mesh.cli.launcher import SAVE_SECONDS
from apex_mesh.cli.listening import password
from apex_mesh.cli.private_redis import find_server
from apex_mesh.cli.slurm.cluster import Jobs, Role, slurm
from apex_mesh.cli.slurm.options import Resources
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.tables import Tables, merge, nest
from apex_mesh.common.runs.folder import write_atomically, write_tables, writing
from apex_mesh.common.runs.validation import Conflict, parse_config, study_folder
from apex_mesh.learner.options import Request

ROLES: tuple[Role, Role] = "learner", "actor"
SLURMS_DELAY = 60
"""Slurm may send a signal up to this many seconds late or early."""


def script(role: Role, jobs: Jobs, resources: Resources) -> str:
    warning = SAVE_SECONDS + SLURMS_DELAY
    options = {"job-name": jobs.name(role), "nodes": 1, "cpus-per-task": resources.cpus}
    if resources.time:
        options["time"], warning = ceil(resources.time / 60), min(warning, resources.time // 4)
    if resources.partition:
        options["partition"] = resources.partition
    log = str(jobs.folder / role).replace("%", "%%")
    options |= {"signal": f"B:USR1@{warning}", "open-mode": "append", "output": f"{log}.log"}
    arguments, own = [role, str(jobs.run_dir)], resources.learner_sbatch
    if role == "actor":
        options |= {"array": f"1-{resources.actor_jobs}", "output": f"{log}-%a.log"}
        arguments += [f"--envs={resources.actor_envs}"] * bool(resources.actor_envs)
        own = resources.actor_sbatch
    directives = [f"--{name}={shlex.quote(str(value))}" for name, value in options.items()]
    directives += "--requeue", *map(_directive, own)
    if any("\n" in line for line in directives):
        raise ConfigError("A line break cannot stand in an option of sbatch, or in --run-dir.")
    command = shlex.join(python_module("apex_mesh.cli.slurm", *arguments))
    return "\n".join(
        ["#!/bin/sh", *(f"#SBATCH {line}" for line in directives), f"exec {command}\n"]
    )


def _directive(option: str) -> str:
    name, equals, value = option.partition("=")
    if name.startswith(("-J", "--job-name")):
        raise ConfigError("The jobs find each other by their names, so you cannot set --job-name.")
    if equals and " " not in name:
        return f"{name}={shlex.quote(value)}"
    try:
        shlex.split(option)
    except ValueError:
        raise ConfigError(f"A quote is not closed in the sbatch option {option!r}.") from None
    return option


def submit(request: Request, resources: Resources, dry_run: bool) -> None:
    asked = merge(request.tables(), nest("run.actors", 1))
    asked = merge(asked, nest("run.envs", resources.actor_envs) if resources.actor_envs else {})
    _check(asked)
    jobs = Jobs((request.run_dir or study_folder("slurm", asked)).resolve())
    scripts = {role: script(role, jobs, resources) for role in ROLES}
    if dry_run:
        click.echo("\n".join(scripts.values()), nl=False)
        return
    find_server()  # the jobs inherit this PATH
    if live := jobs.queued("learner"):
        raise ConfigError(f"Job {live[0]} is training in {jobs.run_dir} already.")
    password()  # made here, so that no two jobs race for it
    with writing(jobs.folder):
        jobs.folder.mkdir(parents=True, exist_ok=True)
        jobs.address.unlink(missing_ok=True)
    write_tables(jobs.settings, asked)
    jobs.cancel("actor")
    learner = _sbatch(jobs, "learner", scripts["learner"])
    try:
        actors = _sbatch(jobs, "actor", scripts["actor"], f"--dependency=after:{learner}")
    except RunError:
        jobs.cancel("learner")
        raise
    click.echo(
        f"The learner is job {learner}, and the actors are job {actors}. Their logs are in "
        f"{jobs.folder}.\nWatch with: apex status {shlex.quote(str(jobs.run_dir))}\n"
        f"Suspend with: scancel {learner}"
    )


def _check(asked: Tables) -> None:
    """Before the wait in the queue. No env is made, as a login node may not be able to."""
    agent = asked.get("agent")
    unnamed = isinstance(agent, dict) and "name" not in agent  # the env will decide
    with suppress(Conflict):  # the preset, which the env decides too, may settle it
        parse_config(asked | {"agent": {}} if unnamed else asked)


def _sbatch(jobs: Jobs, role: Role, text: str, *options: str) -> str:
    write_atomically(path := jobs.folder / f"{role}.sh", text.encode())
    # Variables such as SBATCH_TIMELIMIT overrule a script's lines, and not the command's.
    lines = (line.removeprefix("#SBATCH") for line in text.splitlines() if line.startswith("#S"))
    own = [word for line in lines for word in shlex.split(line)]
    return slurm("sbatch", "--parsable", *own, *options, str(path)).partition(";")[0]
