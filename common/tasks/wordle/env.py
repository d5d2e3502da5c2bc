"""Wordle as Gymnasium envs: many games in one set of arrays, and one game that can be shown."""

from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.tasks.wordle import board
from apex_mesh.common.tasks.wordle.rules import (
    GREEN,
    GUESSES,
    LENGTH,
    LETTERS,
    MAYBE,
    NO,
    YES,
    Knowledge,
    colour,
    encode,
)
from apex_mesh.common.tasks.wordle.vocabulary import Words, vocabulary

STAKE = 10.0
FIRST_LEVEL, GROWTH = 100, 1.5
STRIDE = 104_729
"""A prime above any list's length."""


class WordleGames(VectorEnv[Array, Array, Array]):
    """A reset with the seed `s` gives game `g` the word for `s + g`. Consecutive numbers give each
    word once, in an order that does not favour the first levels.
    """

    metadata: dict[str, Any] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self, num_envs: int = 1, words: Words = None, render_mode: str | None = None
    ) -> None:
        self.num_envs, self.words = num_envs, vocabulary(words)
        self.render_mode = render_mode
        self.letters = encode(self.words)
        features = GUESSES + 1 + LETTERS + 3 * LENGTH * LETTERS
        self.single_observation_space = gym.spaces.Box(0, 1, (features,), np.bool_)
        self.single_action_space = gym.spaces.Discrete(len(self.words))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        sizes = [FIRST_LEVEL]
        while sizes[-1] < len(self.words):
            sizes.append(int(round(sizes[-1] * GROWTH, -1)))
        self.level_sizes = {f"{size} words": size for size in [*sizes[:-1], len(self.words)]}
        self.next_levels: list[str | None] = [None] * num_envs
        self._known = Knowledge(num_envs)
        self.goals, self._left = np.zeros((2, num_envs), np.int64)
        self._legal = np.ones((num_envs, len(self.words)), bool)
        self._over = np.zeros(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Arrays]:
        super().reset(seed=seed)
        self._over = np.zeros(self.num_envs, bool)
        self._deal(np.arange(self.num_envs), seed)
        return self._observe(), {"action_mask": self._legal.copy()}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Arrays]:
        guesses, playing = self.letters[actions], ~self._over
        self.colours = colour(guesses, self.letters[self.goals])
        self._known.add(guesses, self.colours)
        self._left -= 1
        self._deal(np.flatnonzero(self._over))
        won = playing & (self.colours == GREEN).all(1)
        self._over = won | (self._left == 0)
        info = {"action_mask": self._legal.copy(), "is_success": won}
        rewards = np.where(won, STAKE, -STAKE * self._over)
        return self._observe(), rewards, self._over, np.zeros_like(won), info

    def _deal(self, games: Array, seed: int | None = None) -> None:
        """In a level, both goals and legal guesses are the first words of the list."""
        levels = (self.next_levels[game] for game in games.tolist())
        sizes = np.array([self.level_sizes[n] if n else len(self.words) for n in levels], np.int32)
        if seed is None:
            self.goals[games] = self.np_random.integers(sizes)
        else:
            self.goals[games] = (seed + games) % sizes * STRIDE % sizes
        self._legal[games] = np.arange(len(self.words), dtype=np.int32) < sizes[:, None]
        self._left[games] = GUESSES
        self._known.forget(games)

    def _observe(self) -> Array:
        places = self._known.places.reshape(self.num_envs, -1)
        left = self._left[:, None] == np.arange(GUESSES + 1)
        return np.hstack([left, self._known.present, *(places == s for s in (NO, MAYBE, YES))])


class Wordle(gym.Env[Array, Any]):
    """An action is a word's place in `words`. `reset` takes the options `level` and `goal`."""

    metadata: dict[str, Any] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, words: Words = None, render_mode: str | None = None) -> None:
        self._game = game = WordleGames(1, words)
        self.words, self.render_mode = game.words, render_mode
        self.observation_space = game.single_observation_space
        self.action_space = game.single_action_space
        *_, last = game.level_sizes
        has_letter = game.letters[..., None] == np.arange(LETTERS)
        self.metadata = self.metadata | {
            "levels": {level: [then] for level, then in pairwise(game.level_sizes)} | {last: []},
            "action_features": has_letter.reshape(len(game.words), -1),
        }

    @staticmethod
    def read_files(words: Words = None, **_: Any) -> dict[str, Any]:
        return {"words": vocabulary(words)} if isinstance(words, str) else {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Arrays]:
        super().reset(seed=seed)
        options, game = options or {}, self._game
        game.next_levels = [options.get("level")]
        observations, info = game.reset(seed=seed)
        if (goal := options.get("goal")) is not None:
            if goal.lower() not in self.words:
                raise ValueError(f"{goal!r} is not among this game's {len(self.words):,} words")
            game.goals[0] = self.words.index(goal.lower())
        self._rows: board.Rows = []
        return observations[0], {"action_mask": info["action_mask"][0]}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        observations, rewards, over, _, infos = self._game.step(np.array([action]))
        self._rows.append((self.words[action], self._game.colours[0].tolist()))
        info = {name: values[0] for name, values in infos.items()}
        return observations[0], float(rewards[0]), bool(over[0]), False, info

    def render(self) -> Any:
        return (board.picture if self.render_mode == "rgb_array" else board.text)(self._rows)
