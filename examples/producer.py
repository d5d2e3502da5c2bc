"""Feeds a learner from a game that has neither Gymnasium nor torch, by docs/protocol.md alone.

The game is a corridor of seven cells, and reaching its right end pays 1. The learner needs only the
spaces, which `spaces_only` gives it:

apex-learner --env producer:spaces_only --max-updates 300 --run-dir runs/corridor
python producer.py redis://localhost:6379
"""

import random
import secrets
import sys
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import lz4.frame
import msgpack
import numpy as np
import redis

CELLS, MOST_STEPS, GAMES = 7, 50, 3


def spaces_only() -> Any:
    import gymnasium as gym  # on the learner's machine alone

    class Spaces(gym.Env):
        observation_space = gym.spaces.Box(0, CELLS - 1, (1,))
        action_space = gym.spaces.Discrete(2)

        def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
            return np.zeros(1, np.float32), {}

    return Spaces()


def play() -> Iterator[dict[str, Any]]:
    """Rows of random play. Q-learning can learn from any play, so this reads no weights."""
    rng = np.random.default_rng()
    while True:
        cell = 0
        for step in range(MOST_STEPS + 1):
            won, action = cell == CELLS - 1, int(rng.integers(2))
            flags = {"first": step == 0, "last": won or step == MOST_STEPS, "terminal": won}
            yield {"obs": [cell], "reward": float(won), "action": action, **flags}
            if won:
                break
            cell = max(0, cell + 2 * action - 1)


def segments(layout: dict[str, Any]) -> Iterator[list[dict[str, Any]]]:
    window, rows = layout["window"], play()
    lead, advance = window["history"] + window["burn_in"], layout["segment"] * window["stride"]
    size = lead + window["steps"] + window["lookahead"] - window["stride"] + advance
    blank = {name: np.zeros(column["shape"]) for name, column in layout["rows"].items()}
    held = [blank | {"last": True}] * lead
    while True:
        held += islice(rows, size - len(held))
        yield held
        held = held[advance:]


def pack(values: list, dtype: str) -> dict[str, Any]:
    array = np.array(values, np.dtype(dtype).newbyteorder("<"))
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def main(url: str, run: str = "default") -> None:
    def key(name: str) -> str:
        return f"apex:{run}:{name}"

    server = redis.Redis.from_url(url)
    old_mark, actor = server.get(key("finished")), secrets.token_hex(6)
    spec, serials = {"id": ""}, count()
    while server.get(key("finished")) in (None, old_mark):
        learner, spec_id, blob = server.mget(key("learner"), key("plan:id"), key("plan"))
        if learner and spec_id.decode() != spec["id"]:
            spec = msgpack.unpackb(lz4.frame.decompress(blob))
            layout = spec["layout"]
            games = [segments(layout) for _ in range(GAMES)]
        if not learner or server.llen(key("experience")) >= spec["config"]["actor"]["max_queue"]:
            time.sleep(0.01)
            continue
        # A message takes whichever segments are ready, here of games drawn at random.
        ready = random.choices(games, k=random.randint(1, GAMES))
        sent = [next(game) for game in ready[: layout["envs"]]]
        rows = {
            name: pack([[row[name] for row in segment] for segment in sent], column["dtype"])
            for name, column in layout["rows"].items()
        }
        sender = {"plan": spec["id"], "actor": actor, "serial": next(serials), "updates": 0}
        message = msgpack.packb({"format": 2, **sender, "rows": rows})
        server.rpush(key("experience"), lz4.frame.compress(message, store_size=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
