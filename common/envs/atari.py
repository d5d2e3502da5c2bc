"""Atari games as the field plays them: 84x84 grey frames, four ticks to a step, whole games."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.native import NativeBatch
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.task import TaskSpec


def is_atari(spec: EnvSpec) -> bool:
    return spec.namespace == "ALE"


def shows_atari_frames(spec: EnvSpec, settings: EnvSettings) -> bool:
    return is_atari(spec) and settings.kwargs.get("obs_type") != "ram"


def make_atari(spec: EnvSpec, settings: EnvSettings, **kwargs: Any) -> gym.Env[Any, Any]:
    if shows_atari_frames(spec, settings):
        return AtariGame(spec, settings)
    if settings.life_loss:
        raise ConfigError("env.life_loss needs frames, and does not work with obs_type=ram.")
    protocol = {
        "repeat_action_probability": settings.sticky_actions,
        "max_num_frames_per_episode": settings.max_frames,
    }
    return gym.make(spec.id, **protocol | kwargs)  # type: ignore[arg-type]


def _games(spec: EnvSpec, settings: EnvSettings, size: int) -> Any:
    """ale-py's native vector env, with what belongs to the agent switched off.

    Stacks are read from rows, and rewards are clipped only for learning, so returns are scores.
    """
    from ale_py import ALEInterface, LoggerMode
    from ale_py.vector_env import AtariVectorEnv

    ALEInterface.setLoggerMode(LoggerMode.Error)
    options: dict[str, Any] = {"num_threads": 1, "use_fire_reset": False, **settings.kwargs}
    return AtariVectorEnv(
        spec.kwargs["game"],
        size,
        repeat_action_probability=settings.sticky_actions,
        noop_max=settings.noops,
        max_num_frames_per_episode=settings.max_frames,
        stack_num=1,
        reward_clipping=False,
        episodic_life=False,
        **options,
    )


def _close(games: Any) -> None:
    """ale-py keeps its emulators, and prints a list of those that are left at exit."""
    games.close()
    vars(games).pop("ale", None)


class AtariBatch(NativeBatch):
    """With `env.life_loss`, a lost life makes a row terminal, and play goes on."""

    def __init__(self, spec: EnvSpec, settings: EnvSettings, task: TaskSpec, size: int) -> None:
        super().__init__(_games(spec, settings, size), task)
        self._life_loss, self._lives = settings.life_loss, np.zeros(size)

    def _rows(
        self, observations: Array, rewards: Array, terminal: Array, timeout: Array, info: Arrays
    ) -> Arrays:
        rows = super()._rows(observations[:, 0], rewards, terminal, timeout, {})
        rows["terminal"] |= (info["lives"] < self._lives) & ~rows["first"] & self._life_loss
        self._lives = info["lives"].copy()
        return rows

    def close(self) -> None:
        _close(self._envs)


class AtariGame(gym.Env[Array, Any]):
    """One game with the same preprocessing, for scores and for users of a saved policy."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, spec: EnvSpec, settings: EnvSettings) -> None:
        self._game = game = _games(spec, settings, 1)
        frame_shape = game.single_observation_space.shape[1:]
        self.observation_space = gym.spaces.Box(0, 255, frame_shape, np.uint8)
        self.action_space = game.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        frames, _ = self._game.reset(seed=int(self.np_random.integers(2**30)))
        self._frame: Array = frames[0, 0].copy()
        return self._frame, {}

    def step(self, action: Any) -> Any:
        actions = np.array([action], self.action_space.dtype)
        frames, rewards, over, timeout, _ = self._game.step(actions)
        self._frame = frames[0, 0].copy()
        return self._frame, float(rewards[0]), bool(over[0]), bool(timeout[0] and not over[0]), {}

    def render(self) -> Any:
        """What the agent sees."""
        return np.broadcast_to(np.atleast_3d(self._frame), (*self._frame.shape[:2], 3)).copy()

    def close(self) -> None:
        _close(self._game)
