"""What the actor loop and the learner loop ask of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from math import inf
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from apex_mesh.common.base.settings import GENERAL_PRESETS, AgentSettings, AgentSettingsT, Config
from apex_mesh.common.protocol.layout import Columns, Layout, Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.rewards import RewardSizes
from apex_mesh.common.spaces.actions import ActionKind
from apex_mesh.common.spaces.input_range import InputRange
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Context:
    rng: np.random.Generator
    exploration: Array | None = None
    """What `Agent.exploration` gave each env. None asks for the best action."""
    env_steps: int = 0
    """About how many the run has made."""
    updates: int = 0
    """Those of the weights that act."""


class Decision(NamedTuple):
    action: Array
    state: Any
    extras: Arrays
    """Values [envs, ...] that stay on the actor, for `prepare` to read beside the rows."""


class UpdateResult(NamedTuple):
    metrics: Tensors
    """Scalars. An update with one that is not finite counts as skipped."""
    priorities: Tensor
    """[batch]: new priorities, before the replay's offset and exponent."""


class Agent(nn.Module, ABC, Generic[AgentSettingsT]):
    """One algorithm. Its `state_dict` is all that a checkpoint needs, optimisers included."""

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    handles: ClassVar[ActionKind] = "Discrete"
    """An agent for `composite` actions gets any but a team's, as `VectorActions`."""
    picks_frames: ClassVar[bool] = False
    """Promises that `assemble` only indexes and reshapes `obs`. For images it then gets a number
    in place of each, and just those that it picks are decompressed."""
    reads_parts: ClassVar[bool] = True
    """Whether its network starts with a `Torso`, which can take a Dict's images apart."""
    takes_demonstrations: ClassVar[bool] = False
    """Whether it can learn from episodes that it did not play. Their window values are zeros."""
    corrects: ClassVar[bool] = False
    """Whether, given `task.correction`, it starts at the baseline and explores near it."""
    takes_constraints: ClassVar[bool] = False
    """Whether it can follow a reward that changes with the constraints' prices."""
    gains_from_bfloat16 = False
    """Whether it is faster in that and learns as well, once compiled for a CPU."""
    compiles: ClassVar[bool] = False
    """Whether a test holds its compiled updates to the plain ones."""
    shaped_by: ClassVar[tuple[str, ...]] = ()
    """Those of its own settings that a run takes over from the run that it starts from."""
    window: Window
    policy: nn.Module
    """The part that is published to actors and saved as the best policy."""
    batches: int = 1
    """Independent batches that each update gets, one after another. The ratio counts one."""
    phase: Hashable = None
    """Where updates are of several kinds, `before_update` sets this to the kind of the next."""
    trusted_reach: float = inf
    """How wide a correction may grow, as `Correction.reach` counts it. The learner sets it."""
    memory_shape: tuple[int, ...] = (0,)
    """Of one env's recurrent state, as `score_actions` takes it."""
    score_inputs: tuple[str, ...] = ()
    """What else `score_actions` needs from an exported policy's caller."""
    _anchor: Tensor

    def __init__(self, config: Config[AgentSettingsT], task: TaskSpec) -> None:
        super().__init__()
        self.config, self.settings = config, config.agent
        self.task = replace(task, as_vector=True) if self.handles == "composite" else task
        if config.network.convolutions and not config.network.custom and self.reads_parts:
            self.task = self.task.with_parts()
        self.reward_sizes = RewardSizes(config.run.preset in GENERAL_PRESETS, len(task.constraints))
        """Of the rewards that this process has seen, by which they are narrowed."""
        self.input_range: InputRange | None = None
        """What training has seen, on the learner and where the policy is scored or deployed."""
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # moves with the agent

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def seats(self) -> int:
        """An actor's streams of rows: one for each env, or for each agent in one."""
        return self.config.actor.envs * self.task.seats

    @property
    def range_data(self) -> Arrays:
        return self.input_range.to_data() if self.input_range else {}

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def legal(self, step: Arrays) -> Tensor | None:
        return self.tensor(step[MASK]) if MASK in step else None

    def layout(self) -> Layout:
        rows, gradients = self.task.row_columns, self.gradient_columns()
        return Layout(
            window=self.window,
            segment=self.config.actor.segment,
            envs=self.seats,
            rows={name: rows[name] for name in ("last", "reward")} if gradients else rows,
            windows=self.window_columns(),
            gradients=gradients,
        )

    def window_columns(self) -> Columns:
        """What `prepare` returns besides `priority`, such as a recurrent state."""
        return {}

    def gradient_columns(self) -> Columns:
        """For an agent without replay: what `prepare` makes of a whole message for `learn`."""
        return {}

    def initial_state(self, envs: int) -> Any:
        """What `act` carries from step to step. Unless an agent says otherwise, a frame stack."""
        return self.task.observation.zeros(envs, self.config.network.frames)

    def exploration(self, ladder: Array, env_steps: int) -> Array:
        """How much each env explores after the run's `env_steps`, from its place in the fleet.

        Place 0 is to explore the most, and 1 the least. An agent without a ladder says 0.
        """
        return np.zeros_like(ladder)

    @abstractmethod
    def act(self, step: Arrays, state: Any, context: Context) -> Decision:
        """Choose for the envs that are ready, at once. `step["first"]` marks a state to reset."""

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        """For export: greedy `act` in tensor operations alone, and the next memory.

        `seen` has `frames`, `first` and `last_action`. The highest score is the action taken. A
        Box's entries are their own scores, and come before those of any discrete parts.
        """
        return self.policy(seen["frames"]), memory

    def prepare(self, segment: Arrays) -> Arrays:
        """On the actor: from rows and extras [envs, rows, ...] to values [envs, windows, ...]."""
        return {}

    @abstractmethod
    def start_learning(self) -> None:
        """Build what only the learner needs, once `policy` has its device and first weights."""

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        """From sampled rows [batch, window length, ...] to just what the device needs."""
        return rows | windows

    def before_update(self, batch: Tensors, updates: int) -> None:
        """Do, in place, whatever is not done in every update, such as a target copy."""

    @abstractmethod
    def learn(self, batch: Tensors) -> UpdateResult:
        """Make one update from an assembled batch, which also has importance `weights` [batch].

        A CUDA graph may replay this: it must not read a tensor's value, or any state in Python
        but `phase`.
        """
