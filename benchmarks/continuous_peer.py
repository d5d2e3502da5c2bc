"""One run of a peer of `sac` with its default settings. It prints the result as JSON."""

import json
import time
from importlib import import_module

import click
import torch
from continuous_tasks import MUJOCO, MUJOCO_STEPS, RACES
from harness import Result
from sb3_peer import HORIZON
from slow_method import EPISODES
from slow_sb3 import Refereed
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv

ALGORITHMS = {
    "sb3-sac": ("stable_baselines3", "SAC"),
    "sbx-sac": ("sbx", "SAC"),
    "sbx-crossq": ("sbx", "CrossQ"),
}


def algorithm(system: str) -> type:
    module, name = ALGORITHMS[system]
    return getattr(import_module(module), name)


def by_step(system: str, task: str, seed: int) -> Result:
    model = algorithm(system)("MlpPolicy", MUJOCO[task](), seed=seed, device="cpu")
    started = time.perf_counter()
    model.learn(MUJOCO_STEPS)
    seconds = round(time.perf_counter() - started, 1)
    mean, _ = evaluate_policy(model, MUJOCO[task](), EPISODES, warn=False)
    totals = {"env_steps": MUJOCO_STEPS, "updates": model._n_updates, "seconds": seconds}
    return totals | {"fresh_return": round(float(mean), 1)}


def by_clock(system: str, task: str, seed: int) -> Result:
    """It keeps the default of one update per env step, over all the copies."""
    race = RACES[task]
    env = SubprocVecEnv([race.make] * race.copies, start_method="fork")  # before JAX has threads
    model = algorithm(system)("MlpPolicy", env, gradient_steps=race.copies, seed=seed, device="cpu")
    model.learn(HORIZON, callback=(callback := Refereed(race, seed)))
    env.close()
    return callback.referee.result()


@click.command(help=__doc__)
@click.argument("system", type=click.Choice(ALGORITHMS))
@click.argument("task", type=click.Choice([*RACES, *MUJOCO]))
@click.option("--seed", default=0)
def main(system: str, task: str, seed: int) -> None:
    torch.set_num_threads(1)
    print(json.dumps((by_clock if task in RACES else by_step)(system, task, seed)))


if __name__ == "__main__":
    main()
