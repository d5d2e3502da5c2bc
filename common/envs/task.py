"""What agents know of an env: its spaces, and how its outputs become the columns of a row."""

from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.config import EnvSettings
from apex_mesh.common.envs.make import make_env
from apex_mesh.common.envs.spaces import describe, rebuild
from apex_mesh.common.errors import ConfigError
from apex_mesh.common.layout import Column, Columns
from apex_mesh.common.wire import Array, Arrays

MASK = "action_mask"


@dataclass(frozen=True)
class Task:
    observation_space: Space[Any]
    action_space: spaces.Discrete[Any]
    masked: bool = False
    """Whether the env says which actions are legal, in `info` or in a Dict observation."""

    @classmethod
    def probe(cls, settings: EnvSettings) -> Self:
        """Make one env, and look at its spaces and its first observation."""
        with closing(make_env(settings)) as env:
            describe(env.observation_space)
            if not isinstance(env.action_space, spaces.Discrete):
                kind = type(env.action_space).__name__
                raise ConfigError(f"{settings.id} has {kind} actions; only Discrete is supported.")
            observation, info = env.reset(seed=0)
            masked = _find_mask(observation, info) is not None
            return cls(env.observation_space, env.action_space, masked)

    def to_data(self) -> dict[str, Any]:
        return {
            "observation_space": describe(self.observation_space),
            "action_space": describe(self.action_space),
            "masked": self.masked,
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        actions = rebuild(data["action_space"])
        assert isinstance(actions, spaces.Discrete)
        return cls(rebuild(data["observation_space"]), actions, data["masked"])

    @property
    def actions(self) -> int:
        return int(self.action_space.n)

    @cached_property
    def observation(self) -> Column:
        """A Box keeps its shape. Any other space is flattened, with categories one-hot."""
        box: Any = self.observation_space
        box = box if isinstance(box, spaces.Box) else spaces.flatten_space(box)
        compact = box.dtype in (np.bool_, np.uint8, np.int8, np.int16)
        return Column(dtype=box.dtype.name if compact else "float32", shape=box.shape)

    @property
    def kind(self) -> Literal["vector", "grid", "pixels"]:
        shape, dtype = self.observation.shape, self.observation.dtype
        shorter_side = sorted(shape)[-2] if len(shape) in (2, 3) else 0
        if dtype == "uint8" and shorter_side >= 32:
            return "pixels"
        return "grid" if dtype == "bool" and len(shape) == 3 and shorter_side >= 5 else "vector"

    @cached_property
    def step_columns(self) -> Columns:
        """The part of a row that comes from the env."""
        flag = Column(dtype="bool")
        columns = {"obs": self.observation, "reward": Column(dtype="float32")}
        columns |= {"first": flag, "last": flag, "terminal": flag}
        if self.masked:
            columns[MASK] = Column(dtype="bool", shape=(self.actions,))
        return columns

    @property
    def row_columns(self) -> Columns:
        return self.step_columns | {"action": Column(dtype="int32", below=self.actions)}

    def blank_step(self, envs: int) -> Arrays:
        return {name: column.zeros(envs) for name, column in self.step_columns.items()}

    def observe(self, step: Arrays, index: int, observation: Any, info: dict[str, Any]) -> None:
        """Copy one env's observation, and its legal actions, into its place in `step`."""
        if self.masked:
            mask = _find_mask(observation, info)
            step[MASK][index] = True if mask is None else mask
        if not isinstance(self.observation_space, spaces.Box):
            observation = spaces.flatten(self.observation_space, observation)
        elif np.shape(observation) != self.observation.shape:  # NumPy would broadcast some
            shapes = f"{np.shape(observation)}, but its space has {self.observation.shape}"
            raise ValueError(f"The observation has shape {shapes}.")
        step["obs"][index] = observation

    def env_actions(self, actions: Array) -> Array:
        """Agents count actions from 0. Envs may not."""
        return actions.astype(np.int64) + int(self.action_space.start)


def _find_mask(observation: Any, info: dict[str, Any]) -> Any:
    if isinstance(observation, dict) and MASK in observation:
        return observation[MASK]
    return info.get(MASK)
