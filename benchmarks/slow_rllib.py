"""Time one run of RLlib's PPO on a delayed task, and print the result as JSON.

RLlib pins another Gymnasium, so it needs a venv of its own:
pip install torch "ray[rllib]" box2d pygame-ce click
For scaling.py it also needs gym-electric-motor and gym-invmgmt.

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
from ray.rllib.utils.spaces.space_utils import unsquash_action
from scaling_tasks import peers_race
from slow_method import Referee


def tune(config: PPOConfig) -> None:
    """The settings of RLlib's rllib/examples/algorithms/ppo/cartpole_ppo.py."""
    model = DefaultModelConfig(fcnet_hiddens=[32], fcnet_activation="linear", vf_share_layers=True)
    config.training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01).rl_module(model_config=model)


@click.command(help=__doc__)
@click.argument("variant", type=click.Choice(["tuned", "defaults"]))
@click.argument("task")
@click.option("--seed", default=0)
@click.option("--copies", type=int, help="For a task of scaling.py.")
@click.option("--cap", default=0.0)
def main(variant: str, task: str, seed: int, copies: int | None, cap: float) -> None:
    def act(batch: np.ndarray) -> np.ndarray:
        module = algorithm.get_module()
        output = module.forward_inference({"obs": torch.from_numpy(batch).float()})
        scores = output["action_dist_inputs"].numpy()
        if isinstance(module.action_space, gym.spaces.Discrete):
            return scores.argmax(1)
        return unsquash_action(np.split(scores, 2, axis=1)[0], module.action_space)

    torch.set_num_threads(1)
    race = peers_race(task, copies, cap)
    referee = Referee(race, seed, act)
    gym.register(task, race.make)
    config = PPOConfig().environment(task).debugging(seed=seed)
    config.env_runners(
        num_env_runners=0,
        num_envs_per_env_runner=race.copies,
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
