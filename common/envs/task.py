"""What agents know of an env: its spaces, and how its outputs become the columns of a row."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.actions import Actions
from apex_mesh.common.envs.curriculum import Levels, checked_levels
from apex_mesh.common.envs.make import Env, first_reset
from apex_mesh.common.envs.numbered_actions import NumberedActions, can_be_numbered
from apex_mesh.common.envs.spaces import describe, members_of, parts_of, rebuild
from apex_mesh.common.envs.vector_actions import VectorActions
from apex_mesh.common.protocol.layout import Column, Columns
from apex_mesh.common.protocol.wire import Array, Arrays

MASK = "action_mask"
TEAM_FIELDS = {"views", "present", "neighbours"}


@dataclass(frozen=True)
class TaskSpec:
    """An env's spaces, and what it declares about masks, levels and actions."""

    observation_space: Space[Any]
    action_space: Space[Any]
    masked: bool = False
    """Whether the env says which actions are legal, in `info` or in a Dict observation."""
    levels: Levels = field(default_factory=dict)
    action_features: Array | None = field(default=None, compare=False)
    """[actions, features], where the env says what its actions have in common."""
    as_vector: bool = False
    """Whether the agent takes even those actions as a vector that could be numbered."""

    @classmethod
    def of(cls, env: Env) -> Self:
        return cls.with_first_mask(env)[0]

    @classmethod
    def with_first_mask(cls, env: Env) -> tuple[Self, Any]:
        """Resets the env, to look at its first observation."""
        for name in "observation_space", "action_space":
            if not isinstance(getattr(env, name, None), Space):
                raise ConfigError(f"The env's {name} is not a space of gymnasium.spaces.")
            describe(getattr(env, name))
        actions = cls(env.observation_space, env.action_space).actions
        actions.legal(mask := find_mask(*first_reset(env)))
        levels, features = checked_levels(env.metadata.get("levels")), _features(env, actions)
        task = cls(env.observation_space, env.action_space, mask is not None, levels, features)
        return task, mask

    def to_data(self) -> dict[str, Any]:
        return {
            "observation_space": describe(self.observation_space),
            "action_space": describe(self.action_space),
            "masked": self.masked,
            "levels": self.levels,
            "action_features": self.action_features,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        own = rebuild(data["observation_space"]), rebuild(data["action_space"])
        return cls(*own, data["masked"], data.get("levels", {}), data.get("action_features"))

    @cached_property
    def actions(self) -> Actions:
        space, fields = self.action_space, members_of(self.observation_space).keys()
        if isinstance(space, spaces.MultiDiscrete) and fields >= TEAM_FIELDS:
            return NumberedActions(space, team=True)
        numbered = can_be_numbered(space) and not self.as_vector
        return NumberedActions(space) if numbered else VectorActions(space)

    @cached_property
    def observation(self) -> Column:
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
        if dtype != "bool" and shorter_side >= 32:
            return "pixels"
        return "grid" if dtype == "bool" and len(shape) == 3 and shorter_side >= 5 else "vector"

    @cached_property
    def step_columns(self) -> Columns:
        """The part of a row that comes from the env."""
        flag, slots = Column(dtype="bool"), self.actions.column.shape
        columns = {"obs": self.observation, "reward": Column(dtype="float32")}
        columns |= {"first": flag, "last": flag, "terminal": flag}
        if self.masked:
            columns[MASK] = Column(dtype="bool", shape=self.actions.legal_shape)
        if self.actions.kind == "team":
            heard = self.observation_space["neighbours"].shape  # type: ignore[index]
            columns["present"] = Column(dtype="bool", shape=slots)
            columns["neighbours"] = Column(dtype="int16", shape=heard, below=slots[0])
            columns["rewards"] = Column(dtype="float32", shape=slots)
        return columns

    @property
    def row_columns(self) -> Columns:
        return self.step_columns | {"action": self.actions.column}

    def blank_step(self, envs: int) -> Arrays:
        return {name: column.zeros(envs) for name, column in self.step_columns.items()}

    def observe(self, step: Arrays, index: int, observation: Any, info: dict[str, Any]) -> None:
        """Copy what one env has returned into its place in `step`, which has its reward."""
        if self.masked:
            step[MASK][index] = self.actions.legal(find_mask(observation, info))
        shown = observation
        if self.actions.kind == "team":
            step["rewards"][index] = info.get("rewards", step["reward"][index])
            for name in "present", "neighbours":
                step[name][index] = observation[name]
            shown = observation["views"]
        elif not isinstance(self.observation_space, spaces.Box):
            shown = spaces.flatten(self.observation_space, observation)
        if np.shape(shown) != self.observation.shape:  # NumPy would broadcast some
            list(parts_of(self.observation_space, observation))  # raises, and names the part
        step["obs"][index] = shown


def _features(env: Env, actions: Actions) -> Array | None:
    if (declared := env.metadata.get("action_features")) is None:
        return None
    features = np.asarray(declared)
    if features.ndim != 2 or len(features) != actions.count:
        shapes = f"{features.shape}, not ({actions.count}, features)"
        raise ConfigError(f"The env's metadata['action_features'] has the shape {shapes}.")
    return features if features.dtype == bool else features.astype(np.float32)


def find_mask(observation: Any, info: dict[str, Any]) -> Any:
    if isinstance(observation, dict) and MASK in observation:
        return observation[MASK]
    return info.get(MASK)
