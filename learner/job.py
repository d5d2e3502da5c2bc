"""Resolves a request into a job, and refuses one that could not run. Nothing is written here,
though a new run makes its first steps.
"""

from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

import torch
from rich.filesize import decimal

from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.devices import choose_device
from apex_mesh.common.base.errors import ConfigError, RunError, import_extra
from apex_mesh.common.base.machine import machine_bytes
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.settings import Config
from apex_mesh.common.base.sources import Digests
from apex_mesh.common.base.tables import Tables, flatten, merge, nest
from apex_mesh.common.envs.batch import RandomController
from apex_mesh.common.envs.controller import UsersRule
from apex_mesh.common.episodes.play import play_all, scoring_pool
from apex_mesh.common.nn.standardize import Standardize
from apex_mesh.common.protocol.layout import Layout, Rounds
from apex_mesh.common.protocol.messages import RunSpec
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.transfers import LARGE_BYTES
from apex_mesh.common.protocol.weights import load_weights, weights_bytes
from apex_mesh.common.protocol.wire import MAX_BYTES, BadMessage
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.records import read_starts
from apex_mesh.common.runs.spec import make_spec
from apex_mesh.common.runs.validation import with_changes
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.learner.configuration import Survey, configure, measured_settings
from apex_mesh.learner.demonstrations import Demonstrations, from_dataset
from apex_mesh.learner.opening.choices import open_run
from apex_mesh.learner.opening.keys import require_reported
from apex_mesh.learner.tracking.process import require_installed
from apex_mesh.replay.footprint import refuse_too_large, replay_bytes
from apex_mesh.replay.rollouts import ROUNDS_HELD, allowed_lag

RESTING_BATCHES = 100


@dataclass(frozen=True)
class Job:
    """A run that has been checked and can start. Every part of the learner reads it."""

    config: Config[Any]
    agent: Agent[Any]
    """With its first weights, on the CPU."""
    folder: RunFolder
    device: torch.device
    asked: Tables
    """The settings that the user gave."""
    measured: list[str]
    """The names of those that follow from measuring the env."""
    dataset: Demonstrations | None
    code: Digests
    """Of the user's modules that the env imports."""
    edited: list[str]
    """Those of them that have changed since the run was last started."""
    spent: Counters
    """By the opening of a new run."""
    crowded: bool
    """Whether more copies of the env would not work."""
    start_seconds: float
    """As in `RunSpec`."""

    @cached_property
    def spec(self) -> RunSpec:
        starts = read_starts(self.folder) if self.folder.in_use else []
        given = flatten(merge(*(start.settings for start in starts), self.asked)).keys()
        timed = "actor.envs" in (starts[0].measured if starts else self.measured)
        is_free = timed and bool(self.config.env.isolate) and not given & {"run.envs", "actor.envs"}
        spec = make_spec(self.agent, self.code, actors_choose_copies=is_free)
        return spec.model_copy(update={"start_seconds": self.start_seconds})

    @cached_property
    def prefetch(self) -> int:
        """On the CPU, threads would only take the updates' cores. Several would mix rounds up."""
        usual = 0 if self.device.type == "cpu" else 6 if self.agent.task.kind == "pixels" else 1
        threads = usual if (asked := self.config.learner.prefetch) is None else asked
        return min(threads, 1) if self.spec.layout.rounds else threads

    @cached_property
    def has_large_weights(self) -> bool:
        return weights_bytes(self.agent.policy) >= LARGE_BYTES


def make_job(found: Survey, stop: Stop | None = None) -> Job:
    (config, task), folder = configure(found, tries_gpu=True), found.folder
    device = choose_device(config.run.device)
    if config.learner.tensorboard:
        import_extra("tensorboard", "tensorboard", "--tensorboard")
    if config.learner.track:
        require_installed(config.learner.track)
    layout = agent_class(config.agent.name)(config, task).layout()
    _check_sizes(config := _within_memory(config, layout), layout)
    if config.evaluation.kwargs or config.run.controller:
        _try_scoring(config, task)
    if task.constraints and found.saved is None:
        require_reported(config, task)
    opening = open_run(config, task, found, stop)
    config = with_changes(config, opening.settings)
    torch.manual_seed(config.run.seed)
    agent = agent_class(config.agent.name)(config, opening.task)
    _check_sizes(config, agent.layout())
    if config.run.init_from and not folder.checkpoint_paths():
        _take_first_weights(agent, RunFolder(Path(config.run.init_from)))
    dataset = from_dataset(agent, folder)
    measured = [*measured_settings(found), *opening.measured]
    return Job(
        config,
        agent,
        folder,
        device,
        found.asked,
        measured,
        dataset,
        found.findings.code,
        found.edited,
        opening.spent,
        bool(found.findings.crowding),
        profile.start_seconds if (profile := found.findings.profile) else 0,
    )


def _within_memory(config: Config[Any], layout: Layout) -> Config[Any]:
    """A replay that is too large needs no room for steps that the run will never make."""
    replay, steps = config.replay, config.stop.max_steps
    if not (steps and layout.has_replay and replay_bytes(layout, replay)[0] > machine_bytes()):
        return config
    needed = max(2 * steps, replay.warmup, layout.envs * layout.segment_steps)  # resets take rows
    return with_changes(config, nest("replay.capacity", min(replay.capacity, needed)))


def _check_sizes(config: Config[Any], layout: Layout) -> None:
    if layout.message_bytes > MAX_BYTES:
        raise ConfigError(
            f"One message would take {layout.message_bytes / 2**20:,.0f} MiB, and the limit is "
            f"{MAX_BYTES // 2**20}. Lower actor.envs or actor.segment."
        )
    if layout.rounds:
        _check_rounds(config, layout, layout.rounds)
        return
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


def _check_rounds(config: Config[Any], layout: Layout, rounds: Rounds) -> None:
    steps = rounds.windows * layout.window.steps
    if (config.stop.max_steps or inf) <= steps:
        raise ConfigError(
            f"Learning starts after a round of {steps:,} steps. Raise --max-steps, or lower "
            "agent.rollout."
        )
    if config.learner.publish_every > allowed_lag(config.learner.max_lag, rounds):
        raise ConfigError("All steps would be too old to learn from. Lower learner.publish_every.")
    row_bytes = sum(column.nbytes for column in layout.rows.values())
    needed = ROUNDS_HELD * rounds.windows * layout.window.length * row_bytes
    if needed > machine_bytes():
        raise ConfigError(f"Rounds would take {decimal(needed)} of memory. Lower agent.rollout.")


def _try_scoring(config: Config[Any], task: TaskSpec) -> None:
    """One step with `evaluation.kwargs` and the controller, so that a mistake shows at once."""
    name = config.run.controller
    try:
        with closing(scoring_pool(config, task, 1)) as pool:
            play_all(pool, UsersRule(name) if name else RandomController, range(3), cut_at=1)
    except (ConfigError, RunError) as error:
        used = ["evaluation.kwargs"] * bool(config.evaluation.kwargs) + ["the controller"] * bool(
            name
        )
        raise ConfigError(f"Cannot evaluate with {' and '.join(used)}. {error.message}") from None


def _take_first_weights(agent: Agent[Any], source: RunFolder) -> None:
    try:
        load_weights(agent.policy, source.best_policy().state_dict)
    except BadMessage as error:
        raise ConfigError(
            f"The policy in {source.path} does not fit this run: {error}. "
            "It needs the same [network] settings and spaces of the same size."
        ) from None
    for module in agent.policy.modules():
        if isinstance(module, Standardize):
            module.resting = RESTING_BATCHES
