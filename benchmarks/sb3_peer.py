"""Time one Stable-Baselines3 run to a greedy score, and print the result as JSON.

The clock starts when `learn` does and stands still during evaluation.
"""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

EPISODES = 20
# SB3 states its schedules as shares of the total, but these runs end by score or by clock.
HORIZON = 10**9


def fades(start: float, steps: int) -> Callable[[float], float]:
    return lambda remaining: start * max(0.0, 1 - (1 - remaining) * HORIZON / steps)


# The RL Baselines3 Zoo's tuned values.
_WIDE = {"net_arch": [256, 256]}
_DQN_CONTROL = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 12_000 / HORIZON,
    "exploration_final_eps": 0.1,
    "policy_kwargs": _WIDE,
}
ZOO: dict[tuple[str, str], dict[str, Any]] = {
    ("sb3-dqn", "CartPole-v1"): {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 8000 / HORIZON,
        "exploration_final_eps": 0.04,
        "policy_kwargs": _WIDE,
    },
    ("sb3-dqn", "Acrobot-v1"): _DQN_CONTROL,
    ("sb3-dqn", "LunarLander-v3"): _DQN_CONTROL,
    ("sb3-ppo", "CartPole-v1"): {
        "envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "learning_rate": fades(1e-3, 100_000),
        "clip_range": fades(0.2, 100_000),
    },
    ("sb3-ppo", "Acrobot-v1"): {
        "envs": 16,
        "normalize": True,
        "n_steps": 256,
        "gae_lambda": 0.94,
        "n_epochs": 4,
    },
    ("sb3-ppo", "LunarLander-v3"): {
        "envs": 16,
        "n_steps": 1024,
        "gae_lambda": 0.98,
        "gamma": 0.999,
        "n_epochs": 4,
        "ent_coef": 0.01,
    },
    ("sb3-sac", "Pendulum-v1"): {"learning_rate": 1e-3},
    ("sb3-td3", "Pendulum-v1"): {
        "gamma": 0.98,
        "buffer_size": 200_000,
        "learning_starts": 10_000,
        "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        "policy_kwargs": {"net_arch": [400, 300]},
    },
}
ALGORITHMS = {
    "sb3-dqn": DQN,
    "sb3-dqn-matched": DQN,
    "sb3-ppo": PPO,
    "sb3-sac": SAC,
    "sb3-td3": TD3,
}


def matched_settings(task: str) -> dict[str, Any]:
    """Every setting of our preset for `task` that SB3's DQN also has."""
    from apex_mesh.common.runs.presets import automatic_preset
    from apex_mesh.common.runs.validation import parse_config

    config = parse_config(automatic_preset("apex", task, "vector").settings)
    agent, replay, envs = config.agent.model_dump(), config.replay, config.actor.envs
    steps_per_update = replay.batch_size / replay.samples_per_insert
    rounds = max(1, round(steps_per_update / envs))
    return {
        "envs": envs,
        "reward_scale": agent["reward_scale"],
        "learning_rate": config.optimizer.learning_rate,
        "max_grad_norm": config.optimizer.max_grad_norm,
        "batch_size": replay.batch_size,
        "buffer_size": replay.capacity,
        "learning_starts": replay.warmup,
        "gamma": agent["gamma"],
        "n_steps": agent["n_step"],
        "target_update_interval": round(agent["target_every"] * steps_per_update),
        "train_freq": rounds,
        "gradient_steps": max(1, round(rounds * envs / steps_per_update)),
        "exploration_fraction": 10_000 / HORIZON,
        "exploration_final_eps": 0.05,
        "policy_kwargs": {"net_arch": list(config.network.hidden)},
    }


def build(system: str, task: str, seed: int) -> BaseAlgorithm:
    usual = dict(ZOO.get((system, task), {"normalize": True}))
    settings = matched_settings(task) if system == "sb3-dqn-matched" else usual
    scale = settings.pop("reward_scale", 1.0)
    scaled = partial(gym.wrappers.TransformReward, func=lambda reward: scale * float(reward))
    env: VecEnv = make_vec_env(
        task,
        settings.pop("envs", 1),
        seed,
        wrapper_class=scaled if scale != 1 else None,
        # SB3 asks for rgb_array by default, and LunarLander then simulates exhaust particles.
        env_kwargs={"render_mode": None},
    )
    if settings.pop("normalize", False):
        env = VecNormalize(env)
    return ALGORITHMS[system]("MlpPolicy", env, seed=seed, device="cpu", **settings)


class Stopwatch(BaseCallback):
    """Scores the policy after every 5% of the time so far, and ends the run at target or cap."""

    def __init__(self, task: str, seed: int, target: float, cap: float) -> None:
        super().__init__()
        self.envs = [gym.make(task) for _ in range(EPISODES)]
        self.seeds = np.random.default_rng(seed)
        self.target, self.cap = target, cap
        self.gap = 2.0 if task == "LunarLander-v3" else 0.1  # its episodes are slow to play
        self.seconds = self.due = 0.0
        self.best = -np.inf
        self.scored_updates = 0

    def _on_training_start(self) -> None:
        self.started = time.perf_counter()

    def _on_step(self) -> bool:
        self.seconds = time.perf_counter() - self.started
        if self.seconds >= self.due and self.model._n_updates > self.scored_updates:
            self.best = max(self.best, self.score())
            self.scored_updates = self.model._n_updates
            self.due = self.seconds + max(self.gap, 0.05 * self.seconds)
            self.started = time.perf_counter() - self.seconds
        return self.best < self.target and self.seconds < self.cap

    def score(self) -> float:
        normalizer = self.model.get_vec_normalize_env()
        playing = {env: env.reset(seed=int(self.seeds.integers(2**31)))[0] for env in self.envs}
        total = 0.0
        while playing:
            batch: Any = np.stack(list(playing.values()))
            batch = normalizer.normalize_obs(batch) if normalizer else batch
            actions, _ = self.model.predict(batch, deterministic=True)
            for env, action in zip(list(playing), actions, strict=True):
                playing[env], reward, terminated, truncated, _ = env.step(action)
                total += float(reward)
                if terminated or truncated:
                    del playing[env]
        return total / EPISODES


@click.command(help=__doc__)
@click.argument("system", type=click.Choice(ALGORITHMS))
@click.argument("task")
@click.option("--seed", default=0)
@click.option("--threads", default=1)
@click.option("--target", default=float("inf"))
@click.option("--cap", default=400.0)
@click.option("--steps", type=int, help="Train for this many, and give the score at the end.")
def main(
    system: str, task: str, seed: int, threads: int, target: float, cap: float, steps: int | None
) -> None:
    torch.set_num_threads(threads)
    model = build(system, task, seed)
    watch = Stopwatch(task, seed, target, cap)
    if target == float("inf"):  # a speed probe has no use for scores
        watch.due = target
    model.learn(steps or HORIZON, callback=watch)
    result = {
        "seconds": round(watch.seconds, 2),
        "env_steps": model.num_timesteps,
        "reached": bool(watch.best >= target),
    }
    print(json.dumps(result | ({"fresh_return": round(watch.score(), 1)} if steps else {})))


if __name__ == "__main__":
    main()
