"""A run's specification: how the learner makes it, and how other processes build on it."""

import hashlib
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.modules import is_fmu, modules_named
from apex_mesh.common.base.settings import Config
from apex_mesh.common.base.sources import Digests, digests
from apex_mesh.common.base.tables import flatten, merge, nest
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import RunSpec, Weights
from apex_mesh.common.protocol.weights import load_weights, weights_bytes
from apex_mesh.common.protocol.wire import BadMessage, Blob
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.validation import parse_config
from apex_mesh.common.spaces.task import TaskSpec

WeightsT = TypeVar("WeightsT", bound=Weights)
RELEASE = version("apex-mesh")


def fetch_spec(broker: Broker) -> RunSpec | None:
    if (blob := broker.get("plan")) is None:
        return None
    try:
        return RunSpec.decode(blob)
    except BadMessage as error:
        raise RunError(f"Cannot read the specification of run {broker.run!r}: {error}.") from None


def trusted_config(spec: RunSpec, imports: Collection[str]) -> Config[Any]:
    """Refuses a spec that names a module which is not among `imports`."""
    if spec.release != RELEASE:
        raise ConfigError(
            f"The learner runs apex-mesh {spec.release:.20}, and this is {RELEASE}. Install the "
            "same release on both."
        )
    own_units = {Path(name).name: name for name in imports if is_fmu(name)}
    tables, asked = spec.config, Path(str(flatten(spec.config).get("env.id"))).name
    if asked in own_units:
        tables = merge(tables, nest("env.id", own_units[asked]))
    if missing := [module for module in modules_named(tables) if module not in imports]:
        options = " ".join(f"--import {module}" for module in missing)
        raise ConfigError(
            "The run needs code of its own, and no module is imported on Redis's word. "
            f"If you trust it, start this command with: {options}"
        )
    return parse_config(tables)


def build_agent(spec: RunSpec, config: Config[Any]) -> Agent[Any]:
    if (task := TaskSpec.from_data(spec.task)).controller not in (None, config.run.controller):
        raise ConfigError("The run's baseline is a controller that its settings do not name.")
    return agent_class(config.agent.name)(config, task)


def load_published(
    agent: Agent[Any], kind: type[WeightsT], blob: Blob, spec: RunSpec | None = None
) -> WeightsT:
    """Load weights into `agent`, or raise `BadMessage` and load nothing."""
    weights = kind.decode(blob, max_bytes=weights_bytes(agent.policy) + 2**20)
    if spec and weights.plan != spec.id:
        raise BadMessage("they belong to another task or other settings")
    load_weights(agent.policy, weights.state_dict)
    return weights


def make_spec(agent: Agent[Any], env_code: Digests, actors_choose_copies: bool = False) -> RunSpec:
    """Leaves out what only the learner acts on, so changing that does not restart any env."""
    tables = agent.config.to_tables()
    config = {name: tables[name] for name in ("env", "agent", "network", "actor")}
    for name, keys in {
        "curriculum": ("enabled", "review"),
        "evaluation": ("episodes", "envs", "kwargs", "max_steps"),
        "run": ("seed", "controller"),
    }.items():
        config[name] = {key: tables[name][key] for key in keys if key in tables[name]}
    code = digests(name for name in modules_named(config) if not name.startswith("gymnasium"))
    draft = RunSpec(
        id="draft",
        config=config,
        task=agent.task.to_data(),
        layout=agent.layout(),
        release=RELEASE,
        code=code | env_code,
        actors_choose_copies=actors_choose_copies,
    )
    return draft.model_copy(update={"id": hashlib.sha256(draft.encode()).hexdigest()[:16]})
