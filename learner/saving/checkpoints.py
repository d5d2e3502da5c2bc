"""Numbered checkpoints in a run folder, of which the newest few are kept."""

import logging
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import BaseModel, Field

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.protocol.messages import ArrayFields, InfoTotals
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.weights import load_weights
from apex_mesh.common.protocol.wire import Arrays, BadMessage, Message
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.folder import RunFolder, StoredWeights, read_file, write_atomically
from apex_mesh.common.runs.locks import exclusively
from apex_mesh.common.spaces.input_range import InputRange
from apex_mesh.learner.cuda import generator

log = logging.getLogger(__name__)


class RecentEpisodes(BaseModel, populate_by_name=True):
    """The training episodes that a status describes."""

    returns: list[float] = []
    successes: list[bool] = []
    info_totals: Annotated[list[InfoTotals], Field(alias="tallies")] = []


class Checkpoint(Message):
    """All that a run resumes from, besides its replay."""

    counters: Counters
    agent: StoredWeights
    average: ArrayFields = Field(default_factory=dict)
    """Of the policy's weights."""
    random: ArrayFields = Field(default_factory=dict)
    """The state of torch's generator, by the kind of device."""
    serials: dict[str, int] = Field(default_factory=dict)
    """The number of the next message from each recent actor."""
    recent: RecentEpisodes = RecentEpisodes()
    multipliers: ArrayFields = Field(default_factory=dict)
    reward_sizes: ArrayFields = Field(default_factory=dict)
    input_range: ArrayFields = Field(default_factory=dict)


def save_checkpoint(folder: RunFolder, checkpoint: Checkpoint, kept: int) -> None:
    older = folder.checkpoint_paths()
    number = int(older[-1].stem) + 1 if older else 1
    path = folder.checkpoints / f"{number:08}.checkpoint"
    write_atomically(path, checkpoint.encode())
    for surplus in [*older, path][:-kept]:
        surplus.unlink()


def load_checkpoint(folder: RunFolder) -> Checkpoint | None:
    """The newest that is whole, or None in a new folder."""
    paths = folder.checkpoint_paths()
    for path in reversed(paths):
        try:
            return read_file(Checkpoint, path)
        except RunError as error:
            if path == paths[0]:
                raise
            log.warning("%s Trying the checkpoint before it.", error)
    return None


def restore(agent: Agent[Any], folder: RunFolder) -> Checkpoint:
    """Load the folder's checkpoint into `agent`. A new folder has a blank one."""
    if (checkpoint := load_checkpoint(folder)) is None:
        agent.input_range = None if agent.gradient_columns() else InputRange.empty(agent.task)
        if source := agent.config.run.init_from:
            _take_critics(agent, theirs := RunFolder(Path(source)))
            seen = InputRange.from_data(theirs.best_policy().input_range)
            agent.input_range = agent.input_range and seen
        return Checkpoint(counters=Counters(), agent={})
    try:
        load_weights(agent, _newer_state(agent) | checkpoint.agent)
    except BadMessage as error:
        raise RunError(f"The checkpoint in {folder.path} does not fit this run: {error}.") from None
    if (state := checkpoint.random.get(agent.device.type)) is not None:
        with suppress(RuntimeError):  # another release of torch may keep another kind of state
            generator(agent.device).set_state(torch.tensor(state))
    counters, agent.input_range = checkpoint.counters, InputRange.from_data(checkpoint.input_range)
    log.info("Resuming after %d updates and %d steps.", counters.updates, counters.env_steps)
    return checkpoint


def _take_critics(agent: Agent[Any], source: RunFolder) -> None:
    """All that its learner had besides the policy and the optimisers, if that fits."""
    own = {name: tensor.numpy(force=True) for name, tensor in agent.state_dict().items()}
    with suppress(RunError, BadMessage):
        theirs = (checkpoint := load_checkpoint(source)) and checkpoint.agent
        if theirs and theirs.keys() == own.keys():
            kept = {name for name in own if name.startswith("policy.") or "optimizer." in name}
            load_weights(agent, theirs | {name: own[name] for name in kept})


def _newer_state(agent: Agent[Any]) -> Arrays:
    """What checkpoints of formats 1 and 2 lack starts afresh."""
    return {
        name: t.numpy(force=True) for name, t in agent.state_dict().items() if name == "rate_factor"
    }


def occupy(folder: RunFolder) -> AbstractContextManager[None]:
    """Create the folder and keep other learners out."""
    return exclusively(folder.lock, f"Another learner is using {folder.path}.")
