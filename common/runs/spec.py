"""A run's specification: how the learner makes it, and how other processes build on it."""

import hashlib
from collections.abc import Collection
from typing import Any, TypeVar

from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.modules import modules_named
from apex_mesh.common.base.settings import NEWER, Config
from apex_mesh.common.base.tables import merge
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Experience, RunSpec, Weights
from apex_mesh.common.protocol.weights import load_weights, weights_bytes
from apex_mesh.common.protocol.wire import BadMessage, Blob
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.folder import as_stored
from apex_mesh.common.runs.origin import origin
from apex_mesh.common.runs.validation import parse_config

WeightsT = TypeVar("WeightsT", bound=Weights)
SAME_CODE = "needs_same_release"
"""A table in the spec's `config`, so that an actor that cannot check it refuses the run."""


def fetch_spec(broker: Broker) -> RunSpec | None:
    if (blob := broker.get("plan")) is None:
        return None
    try:
        return RunSpec.decode(blob)
    except BadMessage as error:
        raise RunError(f"Cannot read the specification of run {broker.run!r}: {error}.") from None


def trusted_config(spec: RunSpec, imports: Collection[str]) -> Config[Any]:
    """Refuses a spec that names a module which is not among `imports`."""
    tables = as_stored(merge(spec.config, spec.newer_config))
    tables.pop(SAME_CODE, None)
    if missing := [module for module in modules_named(tables) if module not in imports]:
        options = " ".join(f"--import {module}" for module in missing)
        raise ConfigError(
            "The run needs code of its own, and no module is imported on Redis's word. "
            f"If you trust it, start this command with: {options}"
        )
    return parse_config(tables)


def build_agent(spec: RunSpec, config: Config[Any]) -> Agent[Any]:
    return agent_class(config.agent.name)(config, TaskSpec.from_data(spec.task))


def load_published(
    agent: Agent[Any], kind: type[WeightsT], blob: Blob, spec: RunSpec | None = None
) -> WeightsT:
    """Load weights into `agent`, or raise `BadMessage` and load nothing."""
    weights = kind.decode(blob, max_bytes=weights_bytes(agent.policy) + 2**20)
    if spec and weights.plan != spec.id:
        raise BadMessage("they belong to another task or other settings")
    load_weights(agent.policy, weights.state_dict)
    return weights


def make_spec(agent: Agent[Any], same_code: bool = False) -> RunSpec:
    """Leaves out what only the learner acts on, so changing that does not restart any env.

    An actor of format 1 refuses a run with wrappers, held-out arguments or a controller.
    """
    tables = agent.config.to_tables()
    config = {name: tables[name] for name in ("env", "agent", "network", "actor")}
    if not config["env"]["wrappers"]:
        del config["env"]["wrappers"]
    config["curriculum"] = {key: tables["curriculum"][key] for key in ("enabled", "review")}
    config["evaluation"] = {
        key: value
        for key, value in tables["evaluation"].items()
        if key in ("episodes", "envs", "max_steps", "seed") or (key == "kwargs" and value)
    }
    newer = {}
    for section in "agent", "network":
        fields = type(getattr(agent.config, section)).model_fields
        keys = [key for key in fields if NEWER in fields[key].metadata]
        values = {key: config[section].pop(key) for key in keys}
        # An actor refuses a key that it does not know, so one that changes nothing stays out.
        newer[section] = {
            key: value
            for key, value in values.items()
            if value != fields[key].default or key == "pad_images"  # see `as_stored`
        }
    config["run"] = {
        key: tables["run"][key] for key in ("seed", "controller") if key in tables["run"]
    }
    if same_code:
        config[SAME_CODE] = origin(agent.config)
    draft = RunSpec(
        id="draft",
        config=config,
        newer_config=newer,
        task=agent.task.to_data(),
        layout=agent.layout(),
        experience_format=Experience.FORMAT,
    )
    return draft.model_copy(update={"id": hashlib.sha256(draft.encode()).hexdigest()[:16]})
