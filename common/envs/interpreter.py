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
        self._env, self._controller, self._asks = env, controller, False
        self._base = np.array(self._baseline.constant or self._values.low)

    def reset(self, may_decline: bool) -> None:
        """Before each episode. A controller that may have to take over follows all of it."""
        task, name = self._task, self._baseline.controller
        self._taken, self._steps = np.zeros(self._values.width), 0
        self._guard = Guard(task.rules) if task.rules else None
        self._asks = bool(task.correction or self._baseline.alone or may_decline)
        if name and self._asks:
            self._controller = self._controller or UsersController(
                name, task.action_space, self._env
            )
            self._controller.reset()

    def observe(self, step: Arrays, index: int, observation: Any, info: dict[str, Any]) -> None:
        """As the task does. As in a plain loop, the controller never sees a last observation."""
        task, values = self._task, self._values
        if self._controller and self._asks and not step["last"][index]:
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

    def move(self, action: Array, declined: bool) -> Any:
        """From a row's action to the env's."""
        task, values = self._task, self._values
        if self._baseline.alone or (declined and task.baseline):
            taken = self._base
        elif task.correction:
            taken = task.correction.apply(self._base, action)
        else:
            taken = values.of(task.actions.for_each_env(action[None])[0])
        taken = self._guard.allow(taken) if self._guard else taken
        self._taken, self._steps = values.features(taken), self._steps + 1
        return values.action(taken)
