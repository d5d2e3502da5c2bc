"""Writes a policy's program in one of the formats, and checks the file against the live policy."""

import io
import json
import logging
import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves

from apex_mesh.cli.export.corrections import CONTROLLER_ACTION, as_controller_input
from apex_mesh.cli.export.program import Program, input_columns, output_names
from apex_mesh.common.base.errors import ConfigError, RunError, import_extra
from apex_mesh.common.base.tables import Tables
from apex_mesh.common.envs.batch import RandomController
from apex_mesh.common.envs.normalizers import NORMALIZERS_OFF
from apex_mesh.common.episodes.play import play, scoring_pool
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.policy import Policy, load_agent
from apex_mesh.common.protocol.layout import Columns
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.folder import RunFolder, WhichWeights, write_atomically
from apex_mesh.common.spaces.masks import MASK, find_mask
from apex_mesh.common.spaces.structure import members_of, parts_of
from apex_mesh.common.spaces.task import TaskSpec

CHECKED_STEPS, MOST_FAILURES = 200, 3
KINDS: tuple[Literal["observation", "action"], ...] = "observation", "action"
MOST_NAMES = 30
Runner = Callable[[Arrays], list[Array]]


def write_pt2(program: ExportedProgram, agent: Agent[Any], path: Path) -> Runner:
    torch.export.save(program, path, extra_files=_names(agent))
    module = torch.export.load(path).module()

    def run(inputs: Arrays) -> list[Array]:
        return [part.numpy() for part in tree_leaves(module(*map(torch.tensor, inputs.values())))]

    return run


def write_onnx(program: ExportedProgram, agent: Agent[Any], path: Path) -> Runner:
    for module in "onnxscript", "onnxruntime":
        runtime = import_extra(module, "onnx onnxscript onnxruntime", "ONNX export")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists what torchvision would add
    names = {"input_names": list(input_columns(agent)), "output_names": output_names(agent)}
    exported: Any = torch.onnx.export(program, (), dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    exported.model.metadata_props.update(_names(agent))
    exported.save(path, external_data=False)
    session = runtime.InferenceSession(path)
    return lambda inputs: session.run(None, inputs)


def _names(agent: Agent[Any]) -> dict[str, str]:
    return {f"{kind}_names": json.dumps(agent.task.names(kind)) for kind in KINDS}


FORMATS = {".pt2": write_pt2, ".onnx": write_onnx}


def export_policy(
    run_dir: Path, output: Path, changes: Tables, weights: WhichWeights = "best"
) -> str:
    """Returns a description of the file. It is written only if it passes the check."""
    if (suffix := output.suffix.lower()) not in FORMATS:
        raise ConfigError(f"The name {output.name!r} must end in {' or '.join(FORMATS)}.")
    agent = load_agent(RunFolder(run_dir).policy(weights), changes)
    columns = input_columns(agent)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporters' own deprecations
        draft = Path(folder, f"policy{suffix}")
        check(FORMATS[suffix](trace(agent, columns), agent, draft), agent)
        write_atomically(output, draft.read_bytes())
    inputs = ", ".join(f"{name} {c.dtype}{list(c.shape)}" for name, c in columns.items())
    results = "the action and the next state" if "state" in columns else "the action"
    if agent.task.baseline and agent.task.baseline.alone:
        results += ". That is the baseline's, since no policy has beaten it yet"
    return (
        f"Wrote {output}. It acted as the live policy did for {CHECKED_STEPS} steps.\n"
        f"It takes {inputs}, and returns {results}."
    ) + "".join(f"\n{line}" for line in _presumptions(agent))


def _presumptions(agent: Agent[Any]) -> Iterator[str]:
    env, task = agent.config.env, agent.task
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


def trace(agent: Agent[Any], columns: Columns) -> ExportedProgram:
    zeros = tuple(torch.tensor(column.zeros()) for column in columns.values())
    try:
        with redirect_stderr(io.StringIO()):  # where it fails, torch prints the whole graph
            return torch.export.export(Program(agent), zeros, strict=False)
    except GuardOnDataDependentSymNode:
        raise ConfigError(
            "The network branches on a tensor's value, which cannot be exported. Use torch.where."
        ) from None


class _StandIn(RandomController):
    """It repeats its latest draw."""

    def __init__(self, task: TaskSpec) -> None:
        super().__init__(task, None)

    def draw(self, observation: Any, info: dict[str, Any]) -> Any:
        self._drawn = super().act(observation, info)
        return self._drawn

    def act(self, observation: Any, info: dict[str, Any]) -> Any:
        return self._drawn


def check(run: Runner, agent: Agent[Any]) -> None:
    """A controller may need its env, so random actions stand in for the controller's."""
    columns, task = input_columns(agent), TaskSpec.from_data(agent.task.to_data())
    task = replace(task, baseline=None, shows_action=False, clock=0, action_rules={})
    stand_in = _StandIn(task)
    policy = Policy(agent, controller=stand_in if agent.task.controller else None)
    rng = np.random.default_rng(0)  # the same draws as the policy's
    for number, (observation, mask, reward, first) in enumerate(_seen_at_random(agent)):
        if first:
            given = {name: column.zeros() for name, column in columns.items()}
            policy.reset()
        task.observe(step := task.blank_step(1), 0, observation, info := {MASK: mask})
        given |= {name: step[name][0] for name in step} | {"observation": step["obs"][0]}
        given["reward"] = np.float32(reward)  # type: ignore[assignment]
        if CONTROLLER_ACTION in columns:
            given[CONTROLLER_ACTION] = as_controller_input(task, stand_in.draw(observation, info))
        if task.masked:
            given[MASK] = task.actions.flags(find_mask(observation, info))
        if "noise" in columns:
            given["noise"] = rng.gumbel(size=columns["noise"].shape).astype(np.float32)
        action = run({name: np.asarray(given[name]) for name in columns})
        if "state" in columns:
            given["state"] = action.pop()
        live = policy.act(observation, info, reward)
        if not _agree(action, live, task.action_space):
            raise RunError(
                f"In step {number} the exported policy chose {action}, and the live one {live}."
                " Nothing was written."
            )


def _seen_at_random(agent: Agent[Any]) -> list[tuple[Any, Any, float, bool]]:
    """Each step's observation, mask, reward and whether it is a first. An env that cannot be
    played, such as a producer's, gives draws from its space.
    """
    seen, recorded = list[tuple[Any, Any, float, bool]](), dict[int, Trajectory]()
    with closing(scoring_pool(agent.config, agent.task, 1)) as pool:
        for seed in range(CHECKED_STEPS):
            if len(seen) < CHECKED_STEPS and seed - len(recorded) < MOST_FAILURES:
                list(
                    play(pool, RandomController, deque([seed]), CHECKED_STEPS - len(seen), recorded)
                )
            if own := recorded.get(seed):  # no policy acts on the last observation
                firsts = [True] + [False] * (len(own.rewards) - 1)
                seen += zip(own.observations, own.masks, [0.0, *own.rewards], firsts, strict=False)
    space, mask = agent.task.observation_space, agent.task.actions.flags(None)
    return seen + [
        (space.sample(), mask, 0.0, not seen and not n) for n in range(CHECKED_STEPS - len(seen))
    ]


def _agree(exported: list[Array], live: Any, space: spaces.Space[Any]) -> bool:
    """Rounding may move a Box's entries by a little of their range."""
    for array, (_, part, own) in zip(exported, parts_of(space, live), strict=True):
        span = part.high.astype(float) - part.low if isinstance(part, spaces.Box) else 0
        if not (abs(array.astype(float) - own) <= 1e-4 * span).all():
            return False
    return True
