"""TargetGym's plants as Gymnasium envs."""

from functools import cache
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np


@cache
def _compiled(name: str) -> tuple[Any, Any, Any]:
    """The plant's entry in the registry, its `reset` and its `step`."""
    jit, entry = import_module("jax").jit, import_module("target_gym.registry").REGISTRY[name]
    model, parameters = entry.make_env(), entry.make_test_params()
    reset = jit(lambda key: model.reset_env(key, parameters))
    return entry, reset, jit(lambda *given: model.step_env(*given, parameters)[:4])


class Plant(gym.Env[Any, Any]):
    """As the package scores it. Its own wrapper compiles nothing, and repeats one episode."""

    def __init__(self, name: str) -> None:
        self.entry, self._reset, self._step = _compiled(name)
        self._length = (parameters := self.entry.make_test_params()).max_steps_in_episode
        actions = self.entry.make_env().action_space(parameters)
        low, high = np.float32(actions.low), np.float32(actions.high)
        self.action_space = gym.spaces.Box(low, high, actions.shape)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._key, self._steps = self.np_random.integers(2**32, size=2, dtype=np.uint32), 0
        observation, self._state = self._reset(self._key)
        return np.array(observation, np.float32), {}

    def step(self, action: Any) -> Any:
        observation, self._state, reward, failed = self._step(self._key, self._state, action)
        self._steps += 1
        is_over = self._steps >= self._length
        return np.array(observation, np.float32), float(reward), bool(failed), is_over, {}
