"""Writes a policy's program in one of the formats, and checks the file against the live policy."""

import io
import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stderr
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves

from apex_mesh.cli.evaluate import changes_for
from apex_mesh.cli.export.c_files import check_c, names_for, refuse_for_c, write_c
from apex_mesh.cli.export.live import LiveStep, live_steps, tolerances
from apex_mesh.cli.export.program import Program
from apex_mesh.common.base.errors import ConfigError, RunError, import_extra
from apex_mesh.common.base.tables import Tables
from apex_mesh.common.envs.normalizers import NORMALIZERS_OFF
from apex_mesh.common.policy import load_agent
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.folder import RunFolder, WhichWeights, write_atomically
from apex_mesh.common.spaces.structure import members_of

CHECKED_STEPS = 200
KINDS: tuple[Literal["observation", "action"], ...] = "observation", "action"
MOST_NAMES = 30
Runner = Callable[[Arrays], list[Array]]


def write_pt2(exported: ExportedProgram, program: Program, path: Path) -> Runner:
    torch.export.save(exported, path, extra_files=_names(program.agent))
    module = torch.export.load(path).module()

    def run(inputs: Arrays) -> list[Array]:
        return [part.numpy() for part in tree_leaves(module(*map(torch.tensor, inputs.values())))]

    return run


def write_onnx(exported: ExportedProgram, program: Program, path: Path) -> Runner:
    for module in "onnxscript", "onnxruntime":
        runtime = import_extra(module, "onnx onnxscript onnxruntime", "ONNX export")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists what torchvision would add
    names = {"input_names": list(program.columns), "output_names": program.output_names}
    onnx: Any = torch.onnx.export(exported, (), dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    onnx.model.metadata_props.update(_names(program.agent))
    onnx.save(path, external_data=False)
    session = runtime.InferenceSession(path)
    return lambda inputs: session.run(None, inputs)


def _names(agent: Agent[Any]) -> dict[str, str]:
    return {f"{kind}_names": json.dumps(agent.task.names(kind)) for kind in KINDS}


FORMATS = {".pt2": write_pt2, ".onnx": write_onnx}


def export(
    run_dir: str | PathLike[str],
    output: str | PathLike[str] = "policy.pt2",
    weights: WhichWeights = "best",
    guard: bool = False,
    settings: Mapping[str, Any] | None = None,
    env: str | Callable[..., Any] | None = None,
) -> Path:
    """Write a run's saved policy as `apex export` does, and print what that prints."""
    changes = changes_for(RunFolder(Path(run_dir)), settings, env)
    print(export_policy(Path(run_dir), Path(output), changes, weights, guard))
    return Path(output)


def export_policy(
    run_dir: Path,
    output: Path,
    changes: Tables,
    weights: WhichWeights = "best",
    guard: bool = False,
) -> str:
    """Returns a description of the file. It is written only if it passes the check."""
    if (suffix := output.suffix.lower()) not in (*FORMATS, ".c"):
        raise ConfigError(f"The name {output.name!r} must end in {' or '.join(FORMATS)} or .c.")
    agent, is_c = load_agent(RunFolder(run_dir).policy(weights), changes), suffix == ".c"
    if is_c:
        refuse_for_c(agent, output)
    if (guard := guard or is_c) and agent.task.actions.kind == "team":
        raise ConfigError("A team's policy has no guard and no form in C. Export it as ONNX.")
    agent.input_range = agent.input_range if guard else None
    program = Program(agent, guard, offered=is_c)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporters' own deprecations
        exported, draft = trace(program), Path(folder, output.name if is_c else f"policy{suffix}")
        steps = list(live_steps(agent, program.columns, CHECKED_STEPS))
        lines = [f"Wrote {output}. It acted as the live policy did for {CHECKED_STEPS} steps."]
        if is_c:
            write_c(exported, program, steps, draft)
            _, *others = names_for(output)
            lines = (
                lines if check_c(draft) else [f"Wrote {output}, unchecked for want of a compiler."]
            )
            lines.append(
                "Beside it, {} describes the inputs, and {} tests a build with {}.".format(*others)
            )
            for name in others:
                write_atomically(output.with_name(name), draft.with_name(name).read_bytes())
        else:
            check(FORMATS[suffix](exported, program, draft), program, steps)
            lines.append(_signature(program))
        write_atomically(output, draft.read_bytes())
    return "\n".join([*lines, *_presumptions(agent)])


def _signature(program: Program) -> str:
    inputs = ", ".join(f"{name} {c.dtype}{list(c.shape)}" for name, c in program.columns.items())
    results = "the action" + " and the next state" * ("state" in program.columns)
    results += ", and why it declined" * bool(program.input_guard)
    return f"It takes {inputs}, and returns {results}."


def _presumptions(agent: Agent[Any]) -> Iterator[str]:
    env, task = agent.config.env, agent.task
    if task.baseline and task.baseline.alone:
        yield "Its action is the baseline's, since no policy has beaten that yet."
    for kind in KINDS:
        is_named = kind in task.declared_names or members_of(getattr(task, f"{kind}_space"))
        if is_named and 0 < len(own := task.names(kind)) <= MOST_NAMES:
            yield f"The {kind} holds {', '.join(map(repr, own))}."
    if names := ", ".join(wrapper.id for wrapper in env.wrappers):
        yield (
            f"Its inputs and outputs are those of {env.id} inside these wrappers, innermost first: "
            f"{names}. The file does not contain them, so do what they do around it."
        )
    if agent.task.normalizers_off:
        yield NORMALIZERS_OFF


def trace(program: Program) -> ExportedProgram:
    zeros = tuple(torch.tensor(column.zeros()) for column in program.columns.values())
    try:
        with redirect_stderr(io.StringIO()):  # where it fails, torch prints the whole graph
            return torch.export.export(program, zeros, strict=False)
    except GuardOnDataDependentSymNode:
        raise ConfigError(
            "The network branches on a tensor's value, which cannot be exported. Use torch.where."
        ) from None


def check(run: Runner, program: Program, steps: Iterable[LiveStep]) -> None:
    columns, allowed = program.columns, tolerances(program.agent.task)
    for number, (first, inputs, live, declined) in enumerate(steps):
        if first:
            given = {name: column.zeros() for name, column in columns.items()}
        results = dict(zip(program.output_names, run(given := given | inputs), strict=True))
        given |= {"state": results.pop("next_state")} if "state" in columns else {}
        same_reason = results.pop("declined", declined) == declined
        action = np.hstack([array.ravel() for array in results.values()])
        if not (same_reason and (abs(action - live) <= allowed).all()):
            raise RunError(
                f"In step {number} the exported policy chose {action}, and the live one {live}."
                " Nothing was written."
            )
