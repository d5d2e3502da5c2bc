"""A trained policy, for use in your own program. It needs no Redis."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from apex_mesh.common.agents import agent_class
from apex_mesh.common.agents.interface import Agent, Context
from apex_mesh.common.envs.make import Env, make_env
from apex_mesh.common.envs.task import Task
from apex_mesh.common.folder import RunFolder
from apex_mesh.common.settings import parse_config
from apex_mesh.common.weights import load_weights

__all__ = ["Policy", "load_policy"]


class Policy:
    """Acts greedily in one env. Call `reset` at the start of each episode."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent = agent
        self._context = Context(np.random.default_rng())
        self.reset()

    def reset(self) -> None:
        self._state, self._first = self._agent.initial_state(1), True

    def act(self, observation: Any, info: dict[str, Any] | None = None, reward: float = 0.0) -> Any:
        """The action for what the env has just returned. `info` may hold an `action_mask`."""
        task = self._agent.task
        step = task.blank_step(1)
        task.observe(step, 0, observation, info or {})
        step["reward"][0], step["first"][0] = reward, self._first
        action, self._state, _ = self._agent.act(step, self._state, self._context)
        self._first = False
        return task.env_actions(action)[0].tolist()

    def make_env(self) -> Env:
        """The env that the policy was trained on. For `module:callable` this imports `module`."""
        return make_env(self._agent.config.env)


def load_policy(run_dir: str | PathLike[str]) -> Policy:
    """The best policy of the run in `run_dir`."""
    return Policy(load_agent(RunFolder(Path(run_dir))))


def load_agent(folder: RunFolder) -> Agent[Any]:
    saved = folder.best_policy()
    config = parse_config(saved.config)
    agent = agent_class(config.agent.name)(config, Task.from_data(saved.task))
    load_weights(agent.policy, saved.state_dict)
    return agent
