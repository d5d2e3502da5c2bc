"""A trained policy, for use in your own program. It needs no Redis."""

import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.sources import digest_of
from apex_mesh.common.base.tables import Tables, merge
from apex_mesh.common.envs.batch import Controller
from apex_mesh.common.envs.failures import ControllerFault
from apex_mesh.common.envs.gym_api import one_number
from apex_mesh.common.envs.interpreter import Interpreter
from apex_mesh.common.envs.make import make_own
from apex_mesh.common.envs.normalizers import NORMALIZERS_OFF, switch_off_normalizers
from apex_mesh.common.protocol.weights import load_weights
from apex_mesh.common.protocol.wire import Arrays, BadMessage
from apex_mesh.common.rl.agent import Agent, Context
from apex_mesh.common.runs.folder import RunFolder, SavedPolicy, WhichWeights
from apex_mesh.common.runs.validation import parse_config
from apex_mesh.common.spaces.input_range import NOT_FINITE, OUT_OF_RANGE, InputRange
from apex_mesh.common.spaces.masks import MASK, find_mask
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.workers.examination import examine

NO_MASK = (
    "This policy was trained with action masks and got none, so it may act illegally. Pass the "
    "env's info, or action_masks=env.action_masks()."
)
NOT_A_NUMBER = "The observation holds NaN or infinity, or the reward does. The policy cannot act."
EDITED = "This policy relies on the controller {}, whose file has changed since it was trained."


class Policy:
    """Acts greedily in one env, or for one agent. Call `reset` at the start of each episode."""

    def __init__(
        self, agent: Agent[Any], env: Any = None, controller: Controller | None = None
    ) -> None:
        """`env` is for a controller that asks for it, and `controller` replaces the run's."""
        self._agent, self._env, self._controller = agent, env, controller
        self._is_given_env = env is not None
        if agent.task.normalizers_off:
            switch_off_normalizers(env)
        self._interpreter: Interpreter | None = None
        self._context = Context(np.random.default_rng(0))
        self.reset()

    def reset(self) -> None:
        self._state, self._first = self._agent.initial_state(1), True
        self.declined = 0
        """Why the latest `act` did: 1 for an input that is not finite, 2 for one out of range."""
        if self._interpreter:
            self._interpreter.reset(may_decline=True)

    def act(
        self,
        observation: Any,
        info: dict[str, Any] | None = None,
        reward: float = 0.0,
        action_masks: Any = None,
    ) -> Any:
        """The action for what the env has just returned. A mask may be in `info`, or given."""
        task, info = self._agent.task, info or {}
        if action_masks is not None:
            if not task.masked:
                raise ConfigError("This policy was trained without action masks, and takes none.")
            info = info | {MASK: action_masks}
        if task.masked and find_mask(observation, info) is None:
            warnings.warn(NO_MASK, stacklevel=2)
        if task.normalizers_off and self._env is None:
            warnings.warn(NORMALIZERS_OFF, stacklevel=2)
        step = task.blank_step(1)
        step["reward"][0], step["first"][0] = one_number(reward), self._first
        task.observe(step, 0, observation, info)
        self.declined = self._reason_to_decline(step)
        if self.declined == NOT_FINITE and not task.baseline:
            raise ValueError(NOT_A_NUMBER)
        guarded = self.declined or self._agent.input_range
        if not self._interpreter and (task.interpreted or (guarded and task.baseline)):
            interpreter = Interpreter(task, self._env, self._controller)
            interpreter.reset(may_decline=True)  # if it raises, so must the next call
            self._interpreter = interpreter
        if self._interpreter:
            try:
                self._interpreter.observe(step, 0, observation, info)
            except ControllerFault as fault:
                if self.declined != NOT_FINITE:
                    raise
                raise ValueError(f"{NOT_A_NUMBER} {fault.message}") from None
        if self.declined == NOT_FINITE:
            self._make_finite(step)
        action, self._state, _ = self._agent.act(step, self._state, self._context)
        self._first = False
        if self._interpreter:
            return self._interpreter.move(action[0], bool(self.declined))
        return task.actions.for_each_env(action)[0]

    def _reason_to_decline(self, step: Arrays) -> int:
        if not (np.isfinite(step["obs"]).all() and np.isfinite(step["reward"]).all()):
            return NOT_FINITE
        return OUT_OF_RANGE * bool((own := self._agent.input_range) and own.excludes(step["obs"]))

    def _make_finite(self, step: Arrays) -> None:
        """The network goes on following the episode."""
        own = step["obs"].reshape(-1)[: self._agent.task.flat_observation.size]
        middle = self._agent.input_range.middle if self._agent.input_range else 0
        own[:] = np.where(np.isfinite(own), own, middle)
        step["reward"][~np.isfinite(step["reward"])] = 0

    def make_env(self) -> Any:
        """The env that the policy was trained on. For `module:callable` this imports `module`."""
        env = make_own(self._agent.config.env)
        if not self._is_given_env:
            self._env, self._interpreter = env, None
        return env


def load_policy(
    run_dir: str | PathLike[str],
    env_kwargs: dict[str, Any] | None = None,
    weights: WhichWeights = "best",
    env: Any = None,
) -> Policy:
    """A saved policy of the run in `run_dir`, for its env or for one with other arguments."""
    changes = {"env": {"kwargs": env_kwargs}} if env_kwargs else {}
    return Policy(load_agent(RunFolder(Path(run_dir)).policy(weights), changes), env)


def load_agent(saved: SavedPolicy, changes: Tables) -> Agent[Any]:
    """`changes` lie over the run's settings, to try its policy on a larger team, say."""
    if "actions" in changes:
        raise ConfigError("A policy keeps the [actions] that it was trained under.")
    config = parse_config(merge(saved.config, changes))
    task = trained = TaskSpec.from_data(saved.task)
    if "env" in changes:
        task = examine(config.env).task.as_trained(task)
    if baseline := task.baseline:
        task = replace(task, baseline=baseline._replace(alone=saved.baseline))
        name = baseline.controller
        if name and digest_of(name) not in ("", baseline.code):
            warnings.warn(EDITED.format(name), stacklevel=3)
    agent = agent_class(config.agent.name)(config, task)
    try:
        load_weights(agent.policy, saved.state_dict)
    except BadMessage as error:
        raise ConfigError(f"The saved policy does not fit: {error}.") from None
    if not saved.baseline and task.flat_observation == trained.flat_observation:
        agent.input_range = InputRange.from_data(saved.input_range)
    return agent
