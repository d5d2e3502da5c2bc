"""What agents know of an env: its spaces, and how its outputs become the columns of a row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.settings import ActionSettings
from apex_mesh.common.protocol.layout import Column, Columns
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.action_rules import ActionRules
from apex_mesh.common.spaces.action_values import ActionValues
from apex_mesh.common.spaces.actions import Actions
from apex_mesh.common.spaces.baseline import Baseline, Correction
from apex_mesh.common.spaces.image_parts import ImageParts, has_images, is_picture
from apex_mesh.common.spaces.masks import MASK, find_mask
from apex_mesh.common.spaces.names import names_of
from apex_mesh.common.spaces.numbered_actions import NumberedActions, can_be_numbered
from apex_mesh.common.spaces.structure import (
    describe,
    members_of,
    parts_of,
    rebuild,
)
from apex_mesh.common.spaces.vector_actions import VectorActions

Levels = dict[str, list[str]]
"""For each level, those that passing it unlocks. The first is open from the start."""
AGENT, LIVE = "agent_", "live"
"""The prefix of a copy's columns with a row for each agent, and the flag of rows that count."""
COSTS = "costs"
"""The column with what a step adds to each constraint."""
TEAM_FIELDS = {"views", "present", "neighbours"}


@dataclass(frozen=True)
class TaskSpec:
    """An env's spaces, and what it declares about masks, levels and actions."""

    observation_space: Space[Any]
    action_space: Space[Any]
    masked: bool = False
    """Whether the env says which actions are legal, in `info`, an observation or a method."""
    levels: Levels = field(default_factory=dict)
    action_features: Array | None = field(default=None, compare=False)
    """[actions, features], where the env says what its actions have in common."""
    as_vector: bool = False
    """Whether the agent takes even those actions as a vector that could be numbered."""
    by_part: bool = False
    """Whether the network takes the images in a Dict or a Tuple apart from the rest."""
    agents: int = 0
    """Of a PettingZoo env, how many there can be. The spaces are those of each one."""
    vector_size: int = field(default=0, compare=False)
    """Of a vector env, how many copies it had when it was asked for one."""
    masked_by_method: bool = field(default=False, compare=False)
    time_limit: int = field(default=0, compare=False)
    """The most steps of an episode, where the env says so."""
    step_seconds: float = field(default=0.0, compare=False)
    """The simulated time that a step takes, where the env says so."""
    normalizers_off: bool = field(default=False, compare=False)
    baseline: Baseline | None = field(default=None, compare=False)
    shows_action: bool = False
    """Whether an observation ends with the action that led to it."""
    clock: int = 0
    """If it then also shows the share of the episode that has passed, the steps of an episode."""
    constraints: list[str] = field(default_factory=list)
    action_rules: dict[str, Any] = field(default_factory=dict)
    """Those of `[actions]` that are not at their defaults."""
    declared_names: dict[str, list[str]] = field(default_factory=dict, compare=False)
    """Of the numbers of an `observation` or an `action`, where the env gives them."""
    declared_units: dict[str, list[str]] = field(default_factory=dict, compare=False)

    def under(self, actions: ActionSettings, constraints: Sequence[str] = ()) -> Self:
        rules = actions.model_dump(mode="json", exclude_defaults=True)
        return replace(self, action_rules=rules, constraints=list(constraints))

    def names(self, kind: Literal["observation", "action"]) -> list[str]:
        return names_of(getattr(self, f"{kind}_space"), kind, self.declared_names.get(kind))

    def as_trained(self, trained_on: "TaskSpec") -> Self:
        """A run from before `action_masks()` was read goes on without it."""
        masked = trained_on.masked if self.masked_by_method else self.masked
        own = replace(self.for_weights_of(trained_on), masked=masked)
        return own.under(ActionSettings(**trained_on.action_rules), trained_on.constraints)

    def for_weights_of(self, other: "TaskSpec") -> Self:
        return replace(
            self, baseline=other.baseline, shows_action=other.shows_action, clock=other.clock
        )

    def with_parts(self) -> Self:
        by_part = self.actions.kind != "team" and has_images(self.observation_space)
        return replace(self, by_part=by_part)

    def to_data(self) -> dict[str, Any]:
        return {
            "observation_space": describe(self.observation_space),
            "action_space": describe(self.action_space),
            "masked": self.masked,
            "levels": self.levels,
            "action_features": self.action_features,
            "agents": self.agents,
            "masked_by_method": self.masked_by_method,
            "vector_size": self.vector_size,
            "time_limit": self.time_limit,
            "step_seconds": self.step_seconds,
            "normalizers_off": self.normalizers_off,
            "baseline": self.baseline and self.baseline._asdict(),
            "shows_action": self.shows_action,
            "clock": self.clock,
            "constraints": self.constraints,
            "action_rules": self.action_rules,
            "declared_names": self.declared_names,
            "declared_units": self.declared_units,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        own = {item.name: data[item.name] for item in fields(cls) if item.name in data}
        for name in "observation_space", "action_space":
            own[name] = rebuild(own[name])
        if own.get("baseline"):
            own["baseline"] = Baseline(**own["baseline"])
        return cls(**own)

    @cached_property
    def actions(self) -> Actions:
        space, names = self.action_space, members_of(self.observation_space).keys()
        if isinstance(space, spaces.MultiDiscrete) and names >= TEAM_FIELDS:
            return NumberedActions(space, team=True)
        numbered = can_be_numbered(space) and not self.as_vector
        return NumberedActions(space) if numbered else VectorActions(space)

    @cached_property
    def values(self) -> ActionValues:
        return ActionValues(self.action_space)

    @cached_property
    def correction(self) -> Correction | None:
        """It is there if the policy's actions are corrections to the baseline's."""
        spans = self.baseline and self.baseline.spans
        return None if spans is None else Correction(self.actions, self.values, list(spans))

    @cached_property
    def rules(self) -> ActionRules | None:
        settings = self.action_rules
        return ActionRules(ActionSettings(**settings), self.values) if settings else None

    @cached_property
    def shown_waits(self) -> int:
        """How many numbers tell the policy what the rules allow next. They follow its action."""
        return len(self.rules.shown) if self.rules and self.shows_action else 0

    @cached_property
    def has_mask_column(self) -> bool:
        return self.masked or bool(self.rules and self.rules.locks_choices)

    @cached_property
    def needs_a_loop(self) -> bool:
        """Whether its rows can come only from single envs."""
        return self.interpreted or bool(self.constraints)

    @property
    def controller(self) -> str | None:
        """The one that is the baseline."""
        return self.baseline.controller if self.baseline else None

    @cached_property
    def shows_baseline(self) -> bool:
        """Whether the controller's action follows the env's own observation."""
        return bool(self.correction and self.controller)

    @cached_property
    def interpreted(self) -> bool:
        """Whether rows differ from what the env shows and takes, and need an `Interpreter`."""
        alone = self.baseline and self.baseline.alone
        return bool(self.correction or self.shows_action or self.clock or self.rules or alone)

    @cached_property
    def parts(self) -> ImageParts:
        return ImageParts(self.observation_space)

    @cached_property
    def observation(self) -> Column:
        if (actions := self.shows_baseline + self.shows_action) or self.clock:
            added = actions * self.values.width + self.shown_waits + bool(self.clock)
            return Column(dtype="float32", shape=(self.flat_observation.size + added,))
        return self.parts.column if self.by_part else self.flat_observation

    @cached_property
    def flat_observation(self) -> Column:
        """A Box keeps its shape. Any other space is flattened, with categories one-hot."""
        box: Any = self.observation_space
        box = box["views"] if self.actions.kind == "team" else box
        box = box if isinstance(box, spaces.Box) else spaces.flatten_space(box)
        compact = box.dtype in (np.bool_, np.uint8, np.int8, np.int16)
        return Column(dtype=box.dtype.name if compact else "float32", shape=box.shape)

    @cached_property
    def view(self) -> Column:
        """What a network sees: the observation, or in a team one agent's part of it."""
        shape = self.observation.shape[self.actions.kind == "team" :]
        return Column(dtype=self.observation.dtype, shape=shape)

    @property
    def kind(self) -> Literal["vector", "grid", "pixels"]:
        shape, dtype = self.view.shape, self.view.dtype
        shorter_side = sorted(shape)[-2] if len(shape) in (2, 3) else 0
        space: Any = self.observation_space
        if self.actions.kind == "team":
            space = spaces.Box(0, 1, shape, np.dtype(dtype).type)
        if self.by_part or (dtype != "bool" and is_picture(space)):
            return "pixels"
        return "grid" if dtype == "bool" and len(shape) == 3 and shorter_side >= 5 else "vector"

    @cached_property
    def step_columns(self) -> Columns:
        """The part of a row that comes from the env."""
        flag, slots = Column(dtype="bool"), self.actions.column.shape
        columns = {"obs": self.observation, "reward": Column(dtype="float32")}
        columns |= {"first": flag, "last": flag, "terminal": flag}
        if self.constraints:
            columns[COSTS] = Column(dtype="float32", shape=(len(self.constraints),))
        if self.has_mask_column:
            columns[MASK] = Column(dtype="bool", shape=self.actions.legal_shape)
        if self.actions.kind == "team":
            heard = self.observation_space["neighbours"].shape  # type: ignore[index]
            columns["present"] = Column(dtype="bool", shape=slots)
            columns["neighbours"] = Column(dtype="int16", shape=heard, below=slots[0])
            columns["rewards"] = Column(dtype="float32", shape=slots)
            offsets = members_of(self.observation_space).get("offsets")
            if offsets is not None and offsets.shape == (*heard, 2):
                columns["offsets"] = Column(dtype="int16", shape=offsets.shape)
        return columns

    @property
    def row_columns(self) -> Columns:
        return self.step_columns | {"action": self.actions.column}

    @cached_property
    def copy_columns(self) -> Columns:
        """What one copy gives in a step. With agents, that is the team's row and each one's."""
        if not self.agents:
            return self.step_columns
        columns = {
            name: self.step_columns[name] for name in ("reward", "first", "last", "terminal")
        }
        for name, each in (self.step_columns | {LIVE: Column(dtype="bool")}).items():
            columns[AGENT + name] = each.model_copy(update={"shape": (self.agents, *each.shape)})
        return columns

    @cached_property
    def float_columns(self) -> Columns:
        """Those of a row or of a copy that could hold NaN."""
        columns = self.step_columns | self.copy_columns
        return {name: c for name, c in columns.items() if c.floats or c.dtype == "float32"}

    @property
    def seats(self) -> int:
        """The streams of rows in one copy: one, or one for each agent."""
        return max(1, self.agents)

    def blank_actions(self, copies: int) -> Array:
        return self.actions.column.zeros(copies, *[self.agents] * bool(self.agents))

    def blank_copies(self, copies: int) -> Arrays:
        return {name: column.zeros(copies) for name, column in self.copy_columns.items()}

    def blank_step(self, envs: int) -> Arrays:
        return {name: column.zeros(envs) for name, column in self.step_columns.items()}

    def observe(self, step: Arrays, index: int, observation: Any, info: dict[str, Any]) -> None:
        """Copy what one env has returned into its place in `step`, which has its reward."""
        if self.masked:
            step[MASK][index] = self.actions.legal(find_mask(observation, info))
        elif self.has_mask_column:
            step[MASK][index] = True
        shown = observation
        if self.actions.kind == "team":
            step["rewards"][index] = info.get("rewards", step["reward"][index])
            for name in step.keys() & {"present", "neighbours", "offsets"}:
                step[name][index] = observation[name]
            shown = observation["views"]
        elif self.by_part:
            shown = self.parts.pack(observation)
        elif not isinstance(self.observation_space, spaces.Box):
            shown = spaces.flatten(self.observation_space, observation)
        own = self.observation if self.by_part else self.flat_observation
        if np.asarray(shown).shape != own.shape:  # NumPy would broadcast some
            list(parts_of(self.observation_space, observation))  # raises, and names the part
        if own is self.observation:
            step["obs"][index] = shown
        else:
            step["obs"][index, : own.size] = np.ravel(shown)
