"""Time one run of RLlib's PPO on a delayed task, and print the result as JSON.

RLlib pins another Gymnasium, so it needs a venv of its own:
pip install torch "ray[rllib]" box2d pygame-ce click

One local env runner steps the copies, each in a process. That takes no Ray cluster.
"""

import json
import os

# Ray reads these on import. They keep it from starting a cluster, and from the network.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import click
import gymnasium as gym
import numpy as np
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from slow_method import Referee
from slow_tasks import RACES


def tune(config: PPOConfig) -> None:
    """The settings of RLlib's rllib/examples/algorithms/ppo/cartpole_ppo.py."""
    model = DefaultModelConfig(fcnet_hiddens=[32], fcnet_activation="linear", vf_share_layers=True)
    config.training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01).rl_module(model_config=model)


@click.command(help=__doc__)
@click.argument("variant", type=click.Choice(["tuned", "defaults"]))
@click.argument("task", type=click.Choice(RACES))
@click.option("--seed", default=0)
def main(variant: str, task: str, seed: int) -> None:
    def act(batch: np.ndarray) -> np.ndarray:
        output = algorithm.get_module().forward_inference({"obs": torch.from_numpy(batch)})
        return output["action_dist_inputs"].argmax(1).numpy()

    torch.set_num_threads(1)
    referee = Referee(RACES[task], seed, act)
    gym.register(task, RACES[task].make)
    config = PPOConfig().environment(task).debugging(seed=seed)
    config.env_runners(
        num_env_runners=0,
        num_envs_per_env_runner=RACES[task].copies,
        gym_env_vectorize_mode="async",
    )
    config.callbacks(on_episode_start=lambda **_: referee.start())  # after the first reset
    if variant == "tuned":
        tune(config)
    # RLlib puts config and weights in the cluster's store for remote runners, even with none.
    ray.put = lambda value: value
    algorithm = config.build_algo()
    while True:
        steps = int(algorithm.train()["num_env_steps_sampled_lifetime"])
        if not referee.goes_on(steps, algorithm.iteration):
            break
    algorithm.stop()
    print(json.dumps(referee.result()))


if __name__ == "__main__":
    main()
