"""How guesses are coloured, and what that tells a player. Words are letter codes [games, 5]."""

import numpy as np

from apex_mesh.common.protocol.wire import Array

LENGTH, LETTERS, GUESSES = 5, 26, 6
GREY, YELLOW, GREEN = range(3)
NO, MAYBE, YES = range(3)
_EARLIER = np.tri(LENGTH, k=-1, dtype=bool)


def encode(words: list[str]) -> Array:
    return np.frombuffer("".join(words).encode(), np.uint8).reshape(-1, LENGTH) - ord("a")


def colour(guess: Array, goal: Array) -> Array:
    """Greens first, and then yellows from the left while the goal has unmatched copies."""
    missed = guess != goal
    spare = ((guess[:, :, None] == goal[:, None]) & missed[:, None]).sum(2)
    claimed = ((guess[:, :, None] == guess[:, None]) & missed[:, None] & _EARLIER).sum(2)
    return np.where(missed, np.where(claimed < spare, YELLOW, GREY), GREEN)


class Knowledge:
    """What the colours so far say about each game's goal."""

    def __init__(self, games: int) -> None:
        self.places = np.full((games, LENGTH, LETTERS), MAYBE, np.int8)
        self.present = np.zeros((games, LETTERS), bool)

    def forget(self, games: Array) -> None:
        self.places[games], self.present[games] = MAYBE, False

    def add(self, guess: Array, colours: Array) -> None:
        guessed = guess[..., None] == np.arange(LETTERS, dtype=np.uint8)  # [games, place, letter]
        grey, yellow, green = (guessed & (colours == c)[..., None] for c in (GREY, YELLOW, GREEN))
        # A grey copy beside a yellow one rules out only its own place.
        all_found = grey.any(1) & ~yellow.any(1)
        self.places[guessed | all_found[:, None] | (colours == GREEN)[..., None]] = NO
        self.places[green] = YES
        self.present |= (yellow | green).any(1)
