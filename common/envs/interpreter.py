"""Stands between one env and a policy that has a baseline, or sees more than the env shows."""

from typing import Any

import numpy as np

from apex_mesh.common.envs.batch import Controller
from apex_mesh.common.envs.controller import UsersController
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.action_rules import Guard
from apex_mesh.common.spaces.baseline import Baseline
from apex_mesh.common.spaces.masks import MASK, find_mask
from apex_mesh.common.spaces.task import TaskSpec


class Interpreter:
    """Owns the baseline's controller and the latest actions. Whoever steps the env calls it."""

    def __init__(self, task: TaskSpec, env: Any, controller: Controller | None = None) -> None:
        """A `controller` stands in for the baseline's own."""
        self._task, self._values, self._baseline = task, task.values, task.baseline or Baseline()
        name, space = self._baseline.controller, task.action_space
        needed = name and (task.correction or self._baseline.alone)
        self._controller: Controller | None = None
        if name and needed:
            self._controller = controller or UsersController(name, space, env)
        self._base = np.array(self._baseline.constant or self._values.low)
        self._taken, self._steps = np.zeros(self._values.width), 0
        self._guard = Guard(task.rules) if task.rules else None

    def reset(self) -> None:
        self._taken, self._steps = np.zeros_like(self._taken), 0
        self._guard = Guard(rules) if (rules := self._task.rules) else None
        if self._controller:
            self._controller.reset()

    def observe(self, step: Arrays, index: int, observation: Any, info: dict[str, Any]) -> None:
        """As the task does. As in a plain loop, the controller never sees a last observation."""
        task, values = self._task, self._values
        if self._controller and not step["last"][index]:
            self._base = values.of(self._controller.act(observation, info))
        task.observe(step, index, observation, info)
        shown = [values.features(self._base)] if task.shows_baseline else []
        shown += [self._taken] * task.shows_action
        shown += [self._guard.features] if self._guard and task.shown_waits else []
        if shown := shown + ([np.array([self._steps / task.clock % 1])] if task.clock else []):
            step["obs"][index, task.flat_observation.size :] = np.concatenate(shown)
        if task.has_mask_column:
            flags = task.actions.flags(find_mask(observation, info) if task.masked else None)
            flags = flags & self._guard.flags if self._guard else flags
            flags = task.correction.mask(self._base, flags) if task.correction else flags
            step[MASK][index] = task.actions.legal(flags)

    def move(self, action: Array) -> Any:
        """From a row's action to the env's."""
        task, values = self._task, self._values
        if self._baseline.alone:
            taken = self._base
        elif task.correction:
            taken = task.correction.apply(self._base, action)
        else:
            taken = values.of(task.actions.for_each_env(action[None])[0])
        taken = self._guard.allow(taken) if self._guard else taken
        self._taken, self._steps = values.features(taken), self._steps + 1
        return values.action(taken)
