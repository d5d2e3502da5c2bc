"""Resolves a request into a job, and refuses one that could not run. Nothing is written here."""

import re
import reprlib
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from apex_mesh.common.agents import agent_class, require_handled
from apex_mesh.common.base.devices import choose_device
from apex_mesh.common.base.errors import ConfigError, import_extra
from apex_mesh.common.base.settings import Config
from apex_mesh.common.base.tables import Tables, merge, nest, parse_assignments, read_toml
from apex_mesh.common.envs.isolated import open_env, refuses_a_twin
from apex_mesh.common.envs.make import with_files_read
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.protocol.layout import Layout
from apex_mesh.common.protocol.messages import RunSpec
from apex_mesh.common.protocol.weights import load_weights
from apex_mesh.common.protocol.wire import MAX_BYTES, BadMessage
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.presets import automatic_preset, named_preset
from apex_mesh.common.runs.spec import make_spec
from apex_mesh.common.runs.validation import parse_config
from apex_mesh.learner.options import Request
from apex_mesh.replay.footprint import refuse_too_large, replay_bytes

FIXED_ON_RESUME = "env", "agent.name", "network", "optimizer.name", "run.preset", "run.init_from"
FREE_ON_RESUME = ("env.isolate",)
"""Exceptions to those: they change how envs are run, and not what they show."""


@dataclass(frozen=True)
class Job:
    """A run that has been checked and can start. Every part of the learner reads it."""

    config: Config[Any]
    agent: Agent[Any]
    """With its first weights, on the CPU."""
    folder: RunFolder
    device: torch.device

    @cached_property
    def spec(self) -> RunSpec:
        return make_spec(self.agent)

    @property
    def prefetch(self) -> int:
        """On the CPU, threads would only take the updates' cores."""
        if self.config.learner.prefetch is not None:
            return self.config.learner.prefetch
        if self.device.type == "cpu":
            return 0
        return 6 if self.agent.task.kind == "pixels" else 1


def prepare_job(request: Request, run_name: str) -> Job:
    asked = asked_settings(request)
    folder = RunFolder(request.run_dir or default_folder(asked, run_name))
    used = folder.checkpoint_paths() or folder.best.exists()
    config, task = _resume(asked, folder) if used else fresh_config(*meet_env(asked))
    device = choose_device(config.run.device)
    if config.learner.tensorboard:
        import_extra("tensorboard", "tensorboard", "--tensorboard")
    torch.manual_seed(config.run.seed)
    agent = agent_class(config.agent.name)(config, task)
    _check_sizes(config, agent.layout())
    if config.run.init_from and not folder.checkpoint_paths():
        _take_first_weights(agent, RunFolder(Path(config.run.init_from)))
    return Job(config, agent, folder, device)


def asked_settings(request: Request) -> Tables:
    asked = merge(
        read_toml(request.config_file) if request.config_file else {},
        parse_assignments(request.assignments),
        *(nest(key, value) for key, value in request.flags.items()),
    )
    return merge(asked, nest("env.kwargs", with_files_read(_identity(asked).env).kwargs))


def _identity(asked: Tables) -> Config[Any]:
    """The settings that choose the preset and the folder. The rest are checked on top of it."""
    tables = {name: table for name, table in asked.items() if name in ("run", "env", "agent")}
    return parse_config(tables)


def default_folder(asked: Tables, run_name: str) -> Path:
    config = _identity(asked)
    name = f"{run_name}-{config.agent.name}-{config.env.id}-{config.run.seed}"
    return Path("runs", re.sub(r"[^\w.-]", "_", name))


def meet_env(asked: Tables) -> tuple[Tables, TaskSpec]:
    """The settings with `env.isolate` decided, and the env's task."""
    settings = _identity(asked).env
    with closing(open_env(settings)) as env:
        task = TaskSpec.of(env)
        isolate = refuses_a_twin(settings) if settings.isolate is None else settings.isolate
    return merge(asked, nest("env.isolate", isolate)), task


def fresh_config(asked: Tables, task: TaskSpec) -> tuple[Config[Any], TaskSpec]:
    """Lays the settings over their preset, which may give the env other arguments."""
    identity = _identity(asked)
    require_handled(identity.agent.name, identity.env.id, task.actions.kind)
    if identity.run.preset is None:
        preset = automatic_preset(identity.agent.name, identity.env.id, task.kind)
    else:
        preset = named_preset(identity.agent.name, identity.run.preset)
    config = parse_config(merge(preset.settings, asked, nest("run.preset", preset.name)))
    return config, task if config.env.kwargs == identity.env.kwargs else TaskSpec.probe(config.env)


def _resume(asked: Tables, folder: RunFolder) -> tuple[Config[Any], TaskSpec]:
    """The folder's settings stand in for the preset, which a later release may have retuned."""
    saved = read_toml(folder.config)
    saved.pop("stop", None)
    saved.get("run", {}).pop("device", None)
    before, config = parse_config(saved), parse_config(merge(saved, asked))
    for key in FIXED_ON_RESUME:
        _refuse_change(folder, key, _look_up(before, key), _look_up(config, key))
    task = TaskSpec.probe(config.env)
    if folder.best.exists():
        trained_on = TaskSpec.from_data(folder.best_policy().task)
        _refuse_change(folder, "rows", trained_on.row_columns, task.row_columns)
    return config, task


def _look_up(config: Config[Any], key: str) -> Any:
    section, _, name = key.partition(".")
    table = config.to_tables()[section]
    return table.get(name) if name else table


def _refuse_change(folder: RunFolder, key: str, old: Any, new: Any) -> None:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            _refuse_change(folder, f"{key}.{name}", old.get(name), new.get(name))
    elif old != new and key not in FREE_ON_RESUME:
        raise ConfigError(
            f"{folder.path} holds a different run: its {key} is {reprlib.repr(old)}, not "
            f"{reprlib.repr(new)}. Give another --run-dir."
        )


def _check_sizes(config: Config[Any], layout: Layout) -> None:
    if layout.message_bytes > MAX_BYTES:
        raise ConfigError(
            f"One message would take {layout.message_bytes / 2**20:,.0f} MiB, and the limit is "
            f"{MAX_BYTES // 2**20}. Lower actor.envs or actor.segment."
        )
    if layout.gradients:
        if config.learner.publish_every > config.learner.max_lag + 1:
            raise ConfigError(
                "Every gradient would be too old before new weights are published. "
                "Lower learner.publish_every, or raise learner.max_lag."
            )
        return
    capacity, message_steps = config.replay.capacity, layout.envs * layout.segment_steps
    if message_steps > capacity:
        raise ConfigError(
            f"One message holds {message_steps:,} steps, more than replay.capacity ({capacity:,})."
            " Raise that, or lower actor.envs or actor.segment."
        )
    refuse_too_large(replay_bytes(layout, config.replay)[0])


def _take_first_weights(agent: Agent[Any], source: RunFolder) -> None:
    try:
        load_weights(agent.policy, source.best_policy().state_dict)
    except BadMessage as error:
        raise ConfigError(
            f"The policy in {source.path} does not fit this run: {error}. "
            "It needs the same [network] settings and spaces of the same size."
        ) from None
