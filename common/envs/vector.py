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
from apex_mesh.common.envs.batch import EnvBatch, Start
from apex_mesh.common.envs.gym_api import own_info
from apex_mesh.common.envs.wrappers import MaskInInfo, wrapped
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.masks import MASK, MASK_METHOD, find_mask
from apex_mesh.common.spaces.task import TaskSpec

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
        return [Seen(own, masks[copy] | own_info(info, copy)) for copy, own in enumerate(each)]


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


def _final(info: dict[str, Any]) -> Seen:
    if "final_obs" not in info:
        raise ConfigError('A vector env that resets in the same step must give info["final_obs"].')
    return Seen(info["final_obs"], info.get("final_info", {}))


class VectorBatch(EnvBatch):
    """Where the env has reset a copy at once, that copy's first row takes a call of its own."""

    def __init__(self, envs: Vector, task: TaskSpec) -> None:
        super().__init__(envs.num_envs)
        self._copies, self._task = Copies(envs), task
        self._ended = np.zeros(self.size, bool)

    def step(self, copies: Array, actions: Array, starts: dict[int, Start]) -> tuple[Array, Arrays]:
        if starts:
            self._copies.reset(starts[min(starts)].seed)
            self._ended[:] = True
        outcomes, restarted = [], self._ended[copies]
        if restarted.any() and (starts or self._copies.mode != AutoresetMode.NEXT_STEP):
            copies = copies[restarted]
        else:
            moves = enumerate(self._task.actions.for_each_env(actions))
            outcomes = self._copies.step([move if copy in copies else None for copy, move in moves])
        rows = self._task.blank_step(len(copies))
        for place, copy in enumerate(copies.tolist()):
            if self._ended[copy]:
                rows["first"][place], seen = True, self._copies.seen[copy]
                self.notes.pop(copy, None)
            else:
                seen, rows["reward"][place], rows["terminal"][place], timeout = outcomes[copy]
                rows["last"][place] = rows["terminal"][place] or timeout
                self.note_info(copy, seen.info, rows["last"][place])
            self._task.observe(rows, place, *seen)
        self._ended[copies] = rows["last"]
        return copies, rows

    def close(self) -> None:
        self._copies.envs.close()


class FirstCopy(gym.Env[Any, Any]):
    """A vector env as an ordinary one, for where one copy is wanted. Any others act at random."""

    def __init__(self, envs: Vector) -> None:
        self.envs, self._copies = envs, Copies(envs)
        self.task_facts = {"vector_size": envs.num_envs}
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
