"""Whole episodes in the env's own terms: how they are recorded, and how they become rows."""

from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym

from apex_mesh.common.envs.gym_api import Env, five_values
from apex_mesh.common.envs.masks import MASK
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.protocol.wire import Arrays


class Trajectory(NamedTuple):
    """It has one more observation and mask than steps."""

    observations: list[Any]
    masks: list[Any]
    """Those of `info`, or None."""
    actions: list[Any]
    rewards: list[float]
    terminations: list[bool]

    def rows(self, task: TaskSpec) -> Arrays:
        """[rows, ...]. One that did not terminate ends as a time-out."""
        rows = {name: c.zeros(len(self.observations)) for name, c in task.row_columns.items()}
        rows["first"][0] = rows["last"][-1] = True
        rows["terminal"][-1], rows["reward"][1:] = self.terminations[-1], self.rewards
        rows["action"][:-1] = list(map(task.actions.from_env, self.actions))
        for index, seen in enumerate(zip(self.observations, self.masks, strict=True)):
            task.observe(rows, index, seen[0], {MASK: seen[1]})
        return rows


class Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps each episode. It copies what it sees, as an env may change its arrays in place."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.trajectories: list[Trajectory] = []

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        self.trajectories.append(Trajectory([], [], [], [], []))
        self._see(observation, info)
        return observation, info

    def step(self, action: Any) -> Any:
        (episode := self.trajectories[-1]).actions.append(deepcopy(action))
        observation, reward, terminal, _, info = answer = five_values(self.env.step(action))
        episode.rewards.append(float(reward))
        episode.terminations.append(bool(terminal))
        self._see(observation, info)
        return answer

    def _see(self, observation: Any, info: dict[str, Any]) -> None:
        self.trajectories[-1].observations.append(deepcopy(observation))
        self.trajectories[-1].masks.append(deepcopy(info.get(MASK)))
