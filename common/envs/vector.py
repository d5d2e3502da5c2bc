"""A Gymnasium vector env of any spaces, in any autoreset mode, read copy by copy."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.envs.masks import MASK, MASK_METHOD, find_mask
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.wrappers import MaskInInfo, wrapped
from apex_mesh.common.protocol.wire import Array, Arrays

Vector = VectorEnv[Any, Any, Any]


class Seen(NamedTuple):
    """What one copy shows."""

    observation: Any
    info: dict[str, Any]


class Outcome(NamedTuple):
    """What a step has done in one copy."""

    seen: Seen
    reward: float
    terminal: bool
    timeout: bool


def autoreset_mode(envs: Vector) -> AutoresetMode:
    try:
        return AutoresetMode(envs.metadata["autoreset_mode"])
    except (KeyError, ValueError):
        raise ConfigError(
            "The vector env does not say when it resets a copy. Set its "
            'metadata["autoreset_mode"] to a gymnasium.vector.AutoresetMode.'
        ) from None


class Copies:
    """Owns a vector env. `seen` is what each copy's next action answers."""

    def __init__(self, envs: Vector) -> None:
        self.envs, self.mode = envs, autoreset_mode(envs)
        self._actions = TaskSpec(envs.single_observation_space, envs.single_action_space).actions
        self._masks, self._rng = _mask_method(envs), np.random.default_rng(0)
        self.seen: list[Seen] = []

    def reset(self, seed: int | None) -> None:
        self.seen = self._each(*self.envs.reset(seed=seed))

    def step(self, moves: Sequence[Any]) -> list[Outcome]:
        """A copy whose move is None makes a random one."""
        space: Any = self.envs.single_action_space
        moves = [
            self._actions.random(find_mask(*seen), self._rng) if move is None else move
            for move, seen in zip(moves, self.seen, strict=True)
        ]
        blank: Any = create_empty_array(space, len(moves))
        batch = concatenate(space, moves, blank)
        observations, rewards, terminal, timeout, info = self.envs.step(batch)
        ended = np.logical_or(terminal, timeout)
        self.seen = self._each(observations, info)
        shown = list(self.seen)
        if self.mode == AutoresetMode.DISABLED and ended.any():
            restarted = self._each(*self.envs.reset(options={"reset_mask": ended.copy()}))
        for copy in np.flatnonzero(ended).tolist():
            if self.mode == AutoresetMode.DISABLED:
                self.seen[copy] = restarted[copy]
            elif self.mode == AutoresetMode.SAME_STEP:
                shown[copy] = _final(self.seen[copy].info)
        return list(map(Outcome, shown, np.reshape(rewards, len(shown)), terminal, timeout))

    def _each(self, observations: Any, info: dict[str, Any]) -> list[Seen]:
        """The observations are copied, as a vector env may write the next ones over them."""
        each = iterate(self.envs.observation_space, deepcopy(observations))
        masks = (
            [{MASK: mask} for mask in self._masks()] if self._masks else [{}] * self.envs.num_envs
        )
        return [Seen(own, masks[copy] | _own_info(info, copy)) for copy, own in enumerate(each)]


def _mask_method(envs: Vector) -> Callable[[], Any] | None:
    """`action_masks()` of the vector env or of those in it, unless their infos get the masks."""
    for holder in envs, envs.unwrapped:
        if callable(method := getattr(holder, MASK_METHOD, None)):
            return method  # type: ignore[no-any-return]
    inner = envs.unwrapped
    if isinstance(inner, gym.vector.SyncVectorEnv):  # so the mask of an episode's end is seen too
        inner.envs = [
            env if isinstance(env, MaskInInfo) else wrapped(env, ()) for env in inner.envs
        ]
    elif isinstance(inner, gym.vector.AsyncVectorEnv):
        return (
            partial(inner.call, MASK_METHOD)
            if all(inner.call("has_wrapper_attr", MASK_METHOD))
            else None
        )
    return None


def _own_info(info: dict[str, Any], copy: int) -> dict[str, Any]:
    """`info["_name"]` says which copies have `info["name"]`."""
    return {
        name: _own_info(values, copy) if isinstance(values, dict) else values[copy]
        for name, values in info.items()
        if isinstance(values, dict | np.ndarray | list | tuple)
        if not str(name).startswith("_") and (f"_{name}" not in info or info[f"_{name}"][copy])
    }


def _final(info: dict[str, Any]) -> Seen:
    if "final_obs" not in info:
        raise ConfigError('A vector env that resets in the same step must give info["final_obs"].')
    return Seen(info["final_obs"], info.get("final_info", {}))


class VectorBatch(EnvBatch):
    """Where the env has reset a copy at once, that copy's first row takes a call of its own."""

    def __init__(self, envs: Vector, task: TaskSpec) -> None:
        super().__init__(envs.num_envs)
        self._copies, self._task = Copies(envs), task
        self._ended, self._actions = np.zeros(self.size, bool), task.blank_actions(self.size)

    def reset(self, seed: int) -> Arrays:
        self._copies.reset(seed)
        self._ended[:], self.answering = False, None
        return self._first_rows(np.ones(self.size, bool))

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        answering = slice(None) if self.answering is None else self.answering
        self._actions[answering] = actions[answering]
        needed = np.ones(self.size, bool) if needed is None else needed
        first, self._ended = self._ended & needed, np.zeros(self.size, bool)
        if first.any() and self._copies.mode != AutoresetMode.NEXT_STEP:
            self.answering = first
            return self._first_rows(first)
        moves = zip(self._task.actions.for_each_env(self._actions), needed, strict=True)
        outcomes = self._copies.step([move if wanted else None for move, wanted in moves])
        step = self._first_rows(first)
        for copy in np.flatnonzero(needed & ~first).tolist():
            seen, step["reward"][copy], terminal, timeout = outcomes[copy]
            self.note_step(step, copy, terminal, timeout, seen.info)
            self._task.observe(step, copy, *seen)
        self._ended, self.answering = step["last"].copy(), None
        return step

    def close(self) -> None:
        self._copies.envs.close()

    def _first_rows(self, first: Array) -> Arrays:
        step = self._task.blank_step(self.size)
        for copy in np.flatnonzero(first).tolist():
            step["first"][copy], self.tallies[copy] = True, {}
            self._task.observe(step, copy, *self._copies.seen[copy])
        return step


class FirstCopy(gym.Env[Any, Any]):
    """A vector env as an ordinary one, for where one copy is wanted. Any others act at random."""

    def __init__(self, envs: Vector) -> None:
        self._copies, self.task_facts = Copies(envs), {"vector_size": envs.num_envs}
        self.observation_space = envs.single_observation_space
        self.action_space, self.render_mode = envs.single_action_space, envs.render_mode
        self.metadata = {key: value for key, value in envs.metadata.items() if key != "levels"}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._copies.reset(seed)
        return self._copies.seen[0]

    def step(self, action: Any) -> Any:
        others = [None] * (self._copies.envs.num_envs - 1)
        (observation, info), *rest = self._copies.step([action, *others])[0]
        return observation, *rest, info

    def render(self) -> Any:
        return (self._copies.envs.render() or [None])[0]

    def close(self) -> None:
        self._copies.envs.close()
