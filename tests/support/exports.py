"""Exports an agent that belongs to no run."""

import torch

from apex_mesh.cli.export import command
from apex_mesh.cli.export.c_files import write_c
from apex_mesh.cli.export.live import live_steps
from apex_mesh.cli.export.program import Program


@torch.no_grad()
def checked_export(agent, path, guarded=False):
    """Returns the program, and what runs the file."""
    program = Program(agent, guarded)
    run = command.FORMATS[path.suffix](command.trace(program), program, path)
    command.check(run, program, live_steps(agent, program.columns, 100))
    return program, run


@torch.no_grad()
def as_c(agent, path, steps):
    program = Program(agent, guarded=True, offered=True)
    live = list(live_steps(agent, program.columns, steps))
    write_c(command.trace(program), program, live, path)
    return live
