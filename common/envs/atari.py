"""Atari games as the field plays them: 84x84 grey frames, four ticks to a step, whole games."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.protocol.wire import Array, Arrays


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


class AtariBatch(EnvBatch):
    """ale-py's native vector env, with what belongs to the agent switched off.

    Stacks are read from rows, and rewards are clipped only for learning, so returns are scores.
    """

    def __init__(
        self, spec: EnvSpec, settings: EnvSettings, size: int, for_envs: Callable[[Array], Array]
    ) -> None:
        from ale_py import ALEInterface, LoggerMode
        from ale_py.vector_env import AtariVectorEnv

        ALEInterface.setLoggerMode(LoggerMode.Error)
        super().__init__(size)
        self._life_loss, self._for_envs = settings.life_loss, for_envs
        options: dict[str, Any] = {"num_threads": 1, "use_fire_reset": False, **settings.kwargs}
        self.envs = AtariVectorEnv(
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

    def reset(self, seed: int) -> Arrays:
        frames, info = self.envs.reset(seed=seed % 2**30)  # ALE's seeds are 32-bit
        self._ended, self._lives = np.ones(self.size, bool), info["lives"]
        no = np.zeros(self.size, bool)
        return self._rows(frames, np.zeros(self.size), no, no, info)

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        return self._rows(*self.envs.step(self._for_envs(actions)))

    def _rows(
        self, frames: Array, rewards: Array, over: Array, timeout: Array, info: Arrays
    ) -> Arrays:
        first, self._ended = self._ended, over | timeout
        lost_life, self._lives = (info["lives"] < self._lives) & ~first, info["lives"].copy()
        return {
            "obs": frames[:, 0].copy(),
            "reward": rewards.astype(np.float32),
            "first": first,
            "last": self._ended,
            "terminal": over | (lost_life & self._life_loss),
        }

    def close(self) -> None:
        self.envs.close()


class AtariGame(gym.Env[Array, Any]):
    """One game with the same preprocessing, for probes and for users of a saved policy."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, spec: EnvSpec, settings: EnvSettings) -> None:
        whole_games = settings.model_copy(update={"life_loss": False})
        self._batch = batch = AtariBatch(spec, whole_games, 1, np.asarray)
        stack_shape: Any = batch.envs.single_observation_space.shape
        self.observation_space = gym.spaces.Box(0, 255, stack_shape[1:], np.uint8)
        self.action_space = batch.envs.single_action_space

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._frame: Array = self._batch.reset(int(self.np_random.integers(2**30)))["obs"][0]
        return self._frame, {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        actions = np.array([action], self.action_space.dtype)
        row = {name: column[0] for name, column in self._batch.step(actions).items()}
        self._frame, over = row["obs"], bool(row["terminal"])
        return self._frame, float(row["reward"]), over, bool(row["last"]) and not over, {}

    def render(self) -> Any:
        """What the agent sees."""
        return np.broadcast_to(np.atleast_3d(self._frame), (*self._frame.shape[:2], 3)).copy()

    def close(self) -> None:
        self._batch.close()
