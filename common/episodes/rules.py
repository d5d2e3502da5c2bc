"""Simple players that need no weights: a baseline, with or without noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from apex_mesh.common.envs.controller import UsersController
from apex_mesh.common.spaces.masks import find_mask
from apex_mesh.common.spaces.task import TaskSpec


@dataclass(frozen=True)
class Dithered:
    """A `Rule`: a controller or a constant, with uniform noise on its `ActionValues`."""

    base: str | tuple[float, ...]
    spans: tuple[float, ...] = ()
    wandering: float = 0.0
    """The chance of a random legal choice in each discrete part."""
    seed: int = 0

    def __call__(self, task: TaskSpec, env: Any) -> "_Player":
        return _Player(self, task, env)


class _Player:
    def __init__(self, rule: Dithered, task: TaskSpec, env: Any) -> None:
        self._rule, self._task, self._rng = rule, task, np.random.default_rng(rule.seed)
        name = rule.base if isinstance(rule.base, str) else None
        self._controller = UsersController(name, task.action_space, env) if name else None

    def reset(self) -> None:
        if self._controller:
            self._controller.reset()

    def act(self, observation: Any, info: dict[str, Any]) -> Any:
        rule, values, rng, own = self._rule, self._task.values, self._rng, self._controller
        taken = values.of(own.act(observation, info)) if own else np.array(rule.base)
        taken[: len(rule.spans)] += rng.uniform(-1, 1, len(rule.spans)) * rule.spans
        wanders = rng.random(len(taken)) < rule.wandering
        wanders[: values.continuous] = False
        if wanders.any():
            drawn = values.of(self._task.actions.random(find_mask(observation, info), rng))
            taken[wanders] = drawn[wanders]
        return values.action(values.held(taken))
