"""Measure Stable-Baselines3's DQN on Pong, and print the result as JSON.

It plays the same emulator with the same preprocessing as we do, and has the RL Zoo's settings.
"""

import json
import time
from typing import Any

import click
import gymnasium as gym
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.make import make_copy

EPISODES = 10
SCORE_SECONDS = 300
ZOO_STEPS = 10_000_000
ZOO: dict[str, Any] = {
    "buffer_size": 100_000,
    "learning_rate": 1e-4,
    "batch_size": 32,
    "learning_starts": 100_000,
    "target_update_interval": 1000,
    "train_freq": 4,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.01,
}


def pong() -> gym.Env[Any, Any]:
    game = make_copy(EnvSettings(id="ALE/Pong-v5", sticky_actions=0))
    return Monitor(gym.wrappers.FrameStackObservation(game, 4))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--batch", default=512)
@click.option("--seconds", default=10.0)
def updates(batch: int, seconds: float) -> None:
    """Updates per second from a filled buffer, with no env stepping meanwhile."""
    torch.backends.cudnn.benchmark = True
    model = DQN("CnnPolicy", pong(), **ZOO).learn(5000)
    model.train(10, batch)
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        model.train(5, batch)  # it reads each loss, so the device is never behind
        count += 5
    print(json.dumps({"updates_per_second": round(count / elapsed, 1)}))


@main.command()
@click.option("--seed", default=0)
@click.option("--target", default=18.0)
@click.option("--cap", default=600.0)
def score(seed: int, target: float, cap: float) -> None:
    """Time to a greedy score. The clock stands still during evaluation."""
    torch.backends.cudnn.benchmark = True
    model, games = DQN("CnnPolicy", pong(), seed=seed, **ZOO), DummyVecEnv([pong] * EPISODES)
    games.seed(1000 + seed)
    started, seconds, due, best = time.perf_counter(), 0.0, min(cap, SCORE_SECONDS), -21.0

    def go_on(*_: object) -> bool:
        nonlocal started, seconds, due, best
        if (seconds := time.perf_counter() - started) >= due:
            mean: Any = evaluate_policy(model, games, EPISODES)[0]
            best, due = max(best, float(mean)), min(cap, due + SCORE_SECONDS)
            started = time.perf_counter() - seconds
        return best < target and seconds < cap

    model.learn(ZOO_STEPS, callback=go_on)
    figures = {"seconds": round(seconds, 1), "env_steps": model.num_timesteps}
    print(json.dumps(figures | {"updates": model._n_updates, "best_return": best}))


if __name__ == "__main__":
    main()
