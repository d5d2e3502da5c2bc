"""A policy as C99: its source, its header, test vectors, and a program that checks them."""

import re
import shutil
import subprocess
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from torch.export import ExportedProgram

from apex_mesh.cli.export.c_graph import translate
from apex_mesh.cli.export.c_tensors import Places, Statements, literal
from apex_mesh.cli.export.corrections import CONTROLLER_ACTION, resting_values
from apex_mesh.cli.export.live import LiveStep, end_to_end, tolerances
from apex_mesh.cli.export.program import Program
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.spaces.input_range import NOT_FINITE, OUT_OF_RANGE
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.names import flat_names
from apex_mesh.common.spaces.structure import leaves_of

MARKER = "Written by apex export."
MEMBERS = {
    "reward": (0, "Set it before each step to the reward that came with the observation."),
    MASK: (1, "Set them before each step: 1 for each legal choice of each discrete part, or 0."),
    "state": (0, "What the policy remembers of the episode."),
}
"""The inputs that `policy_state` holds, each with its value after a reset."""


def refuse_for_c(agent: Agent[Any], output: Path) -> None:
    if agent.config.network.convolutions or agent.task.kind == "pixels":
        raise ConfigError("The export to C does not cover images. Export this policy as ONNX.")
    if not re.fullmatch(r"[\w .+-]+", output.name, re.ASCII):
        raise ConfigError("Name the C file with plain letters and digits, for its #include line.")
    for path in map(output.with_name, names_for(output)[:3]):
        if path.exists() and MARKER.encode() not in path.read_bytes():
            raise ConfigError(f"The export would replace {path}. Give another --output.")


def names_for(output: Path) -> list[str]:
    """Of the source, the header, the check and its vectors."""
    return [output.name, *(output.stem + end for end in (".h", "_check.c", "_vectors.txt"))]


def write_c(exported: ExportedProgram, program: Program, steps: list[LiveStep], path: Path) -> None:
    task, columns = program.agent.task, program.columns
    members = {name: columns[name].size for name in MEMBERS if name in columns}
    code, declined = _statements(exported, program)
    read = [
        *(name for name in members if name != "state"),
        *[CONTROLLER_ACTION] * bool(task.controller),
    ]
    members = members or {"state": 1}
    resting = end_to_end(task, task.values.action(resting_values(task)))
    words = dict(zip(["source", "header", "check", "vectors"], names_for(path), strict=True)) | {
        "marker": MARKER,
        "description": "\n".join(
            f" * {_as_comment(line)}".rstrip() for line in _describe(program.agent)
        ),
        "stack": f"{4 * code.scratch + 200:,}",
        "observations": columns["observation"].size,
        "actions": len(resting),
        "not_finite": NOT_FINITE,
        "out_of_range": OUT_OF_RANGE,
        "members": _block(
            f"/* {MEMBERS[n][1]} */\n    float {n}[{size}];" for n, size in members.items()
        ),
        "resting": "{" + ", ".join(map(literal, resting)) + "}",
        "controller": _use_of_controller(program),
        "constants": _listed(code.constants),
        "tables": "".join(
            f"static const long from{n}[] = {{\n{_listed(table)}\n}};\n"
            for n, table in enumerate(code.tables)
        ),
        "resets": _block(
            f"for (i = 0; i < {size}; ++i) state->{n}[i] = {MEMBERS[n][0]};"
            for n, size in members.items()
        ),
        "scratch": code.scratch,
        "statements": _block(code.lines),
        "declined": declined,
        "tolerances": ", ".join(map(literal, tolerances(task))),
        "reads": _block(
            f"    take(file, {'state.' * (n in members)}{n}, {columns[n].size});" for n in read
        ),
        "offer": CONTROLLER_ACTION if task.controller else "NULL",
        "steps": len(steps),
    }
    for role, name in ("source", "policy.c"), ("header", "policy.h"), ("check", "check.c"):
        template = files(__package__).joinpath("templates", f"{name}.txt").read_text()
        path.with_name(str(words[role])).write_text(Template(template).substitute(words))
    rows: Iterator[list[Any]] = (
        [
            step.first,
            *(step.inputs[name].ravel() for name in ["observation", *read]),
            step.action,
            step.declined,
        ]
        for step in steps
    )
    np.savetxt(path.with_name(str(words["vectors"])), [np.hstack(row) for row in rows], "%.9g")


def check_c(path: Path) -> bool:
    """Returns whether there was a compiler to check it with."""
    if not (compiler := next(filter(None, map(shutil.which, ["cc", "gcc", "clang"])), None)):
        return False
    source, _, check, _ = (f"./{name}" for name in names_for(path))
    for command in (
        [compiler, "-std=c99", "-O1", source, check, "-lm", "-o", "check"],
        [path.with_name("check")],
    ):
        done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True)
        if done.returncode:
            raise RunError(
                f"The C failed its check. {done.stdout}{done.stderr:.500}Nothing was written."
            )
    return True


def _statements(exported: ExportedProgram, program: Program) -> tuple[Statements, str]:
    """The body of `policy_act`, and the expression of its result."""
    code, inputs = Statements(), []
    for name, column in program.columns.items():
        source = f"{'state->' * (name in MEMBERS)}{name}[i]"
        source = f"{name} ? {source} : NAN" if name == CONTROLLER_ACTION else source
        inputs.append(own := code.new(*column.shape))
        code.loop(column.size, f"{code.entry(own)} = {source};")
    *arrays, declined = translate(exported, code, inputs)
    results = {"state->state": arrays.pop()} if "state" in program.columns else {}
    results["action"] = Places(np.hstack([array.addresses.ravel() for array in arrays]))
    for name, result in results.items():
        code.loop(result.addresses.size, f"{name}[i] = {code.entry(result)};")
    return code, code.entry(declined)


def _describe(agent: Agent[Any]) -> Iterator[str]:
    task, seen = agent.task, agent.input_range
    yield f"A policy for {agent.config.env.id}."
    if task.baseline and task.baseline.alone:
        yield "No policy has beaten the baseline, so it plays that, whatever the inputs' size."
    if wrappers := ", ".join(wrapper.id for wrapper in agent.config.env.wrappers):
        yield f"Its inputs and outputs are those of the env inside the wrappers {wrappers}."
    yield from ["", "observation"]
    for place, name in enumerate(flat_names(task.observation_space, _labels(agent, "observation"))):
        ends = [end[place] for end in (seen.low, seen.high, *seen.limits)] if seen else []
        span = ": trained from {:.6g} to {:.6g}, accepted from {:.6g} to {:.6g}" * bool(seen)
        yield f"  [{place}] {name}{span.format(*ends)}"
    yield from ["", "action and controller_action"]
    low, high = (
        end_to_end(task, task.values.action(end)) for end in (task.values.low, task.values.high)
    )
    whole = [
        own
        for _, leaf in leaves_of(task.action_space)
        for own in [leaf.dtype.kind != "f"] * int(np.prod(leaf.shape))
    ]
    for place, name in enumerate(_labels(agent, "action")):
        kind = "a whole number " * whole[place]
        yield f"  [{place}] {name}: {kind}from {low[place]:.6g} to {high[place]:.6g}"
    if rules := ", ".join(f"{name} = {value}" for name, value in task.action_rules.items()):
        yield from ["", f"Every action keeps {rules}, also when the policy declines."]


def _labels(agent: Agent[Any], kind: Any) -> list[str]:
    names = agent.task.names(kind)
    units = agent.task.declared_units.get(kind) or [""] * len(names)
    return [name + f" in {unit}" * bool(unit) for name, unit in zip(names, units, strict=True)]


def _use_of_controller(program: Program) -> str:
    if program.input_guard and program.input_guard.needs_controller:
        return "\n * This policy builds on the controller's action, and declines without one."
    if program.agent.task.baseline is None:
        return "\n * The run had no baseline, so with NULL it still acts on inputs out of range."
    return ""


def _as_comment(text: str) -> str:
    """A user's text can neither end the comment nor form a trigraph."""
    plain = text.encode("unicode_escape").decode().replace("\\", "^")
    return re.sub(r"([*/?])(?=[*/?])", r"\1 ", plain)


def _block(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _listed(numbers: Sequence[float] | np.ndarray) -> str:
    lines = textwrap.wrap(
        " ".join(f"{literal(number)}," for number in numbers), 110, break_on_hyphens=False
    )
    return "\n".join(line.replace(" ", "") for line in lines)
