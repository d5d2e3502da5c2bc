"""Train Stable-Baselines3's DQN on a MinAtar game for a time, and print the result as JSON.

It has the network and settings of the MinAtar paper's DQN (Young and Tian 2019), with SB3's Adam
and an update every fourth step. The clock stands still during evaluation.
"""

import json
import time
from functools import partial
from typing import Any

import click
import gymnasium as gym
import torch
from minatar.gym import register_envs
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import Tensor, nn

HORIZON = 10**9
SCORE_SECONDS = 10
EPISODE_STEPS = 5000


class Grid(BaseFeaturesExtractor):
    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, features_dim=16 * 8 * 8)
        self.layers = nn.Sequential(nn.Conv2d(space.shape[2], 16, 3), nn.ReLU(), nn.Flatten())

    def forward(self, grids: Tensor) -> Tensor:
        features: Tensor = self.layers(grids.movedim(-1, 1))
        return features


@click.command(help=__doc__)
@click.option("--env", required=True)
@click.option("--seed", default=0)
@click.option("--max-seconds", default=180.0)
def main(env: str, seed: int, max_seconds: float) -> None:
    register_envs()
    torch.set_num_threads(1)
    make = partial(gym.make, env, max_episode_steps=EPISODE_STEPS)
    games = DummyVecEnv([lambda: Monitor(make())] * 20)
    games.seed(1000 + seed)
    model = DQN(
        "MlpPolicy",
        make(),
        learning_rate=2.5e-4,
        buffer_size=100_000,
        learning_starts=5000,
        batch_size=32,
        target_update_interval=1000,
        exploration_fraction=100_000 / HORIZON,
        exploration_final_eps=0.1,
        policy_kwargs={"features_extractor_class": Grid, "net_arch": [128]},
        seed=seed,
        device="cpu",
    )

    def score(episodes: int) -> float:
        mean: Any = evaluate_policy(model, games, episodes)[0]
        return round(float(mean), 2)

    curve: list[list[float]] = []
    started, best = time.perf_counter(), {}

    def go_on(*_: object) -> bool:
        nonlocal started, best
        if (seconds := time.perf_counter() - started) >= SCORE_SECONDS * (len(curve) + 1):
            curve.append([round(seconds, 1), score(20)])
            if curve[-1][1] >= max(point[1] for point in curve):
                best = {name: value.clone() for name, value in model.policy.state_dict().items()}
            started = time.perf_counter() - seconds
        return seconds < max_seconds

    model.learn(HORIZON, callback=go_on)
    model.policy.load_state_dict(best)
    totals = {"env_steps": model.num_timesteps, "episodes": model._episode_num}
    result = {"reached_target": False, "seconds": max_seconds, "fresh": score(100), "curve": curve}
    print(json.dumps(totals | result))


if __name__ == "__main__":
    main()
