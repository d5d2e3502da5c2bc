"""Time one Stable-Baselines3 run on a delayed task, and print the result as JSON."""

import json
from typing import Any

import click
import numpy as np
import torch
from sb3_peer import ALGORITHMS, HORIZON, ZOO
from scaling_tasks import peers_race
from slow_method import Referee
from slow_tasks import Race
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecNormalize

VARIANTS = "zoo", "defaults", "normalized"


def settings_for(algorithm: str, variant: str, race: Race) -> dict[str, Any]:
    if variant == "zoo":
        return dict(ZOO[algorithm, race.known_as])
    if algorithm == "sb3-ppo":
        return {"n_steps": 2048, "normalize": variant == "normalized"}
    # By default exploration fades over a tenth of the run: here, of the steps that the cap allows.
    fading = 0.1 * race.copies * race.cap / race.step_seconds
    return {"train_freq": 4, "gradient_steps": 1, "exploration_fraction": fading / HORIZON}


def spread(settings: dict[str, Any], copies: int) -> dict[str, Any]:
    """The same rollout size and updates per env step, with `copies` envs.

    SB3 counts both per env, so that its default PPO would not update once in 100 s of 50 ms steps.
    """
    envs = settings.pop("envs", 1)
    if "n_steps" in settings:
        return settings | {"n_steps": settings["n_steps"] * envs // copies}
    period, updates = settings["train_freq"] * envs, settings["gradient_steps"]
    rounds = max(1, period // copies)
    updates = updates if updates == -1 else updates * rounds * copies // period
    return settings | {"train_freq": rounds, "gradient_steps": updates}


class Refereed(BaseCallback):
    def __init__(self, race: Race, seed: int) -> None:
        super().__init__()
        self.referee = Referee(race, seed, self._act)

    def _on_training_start(self) -> None:
        self.referee.start()

    def _on_rollout_start(self) -> None:
        self._on_step()  # the policy has just changed, and the next step may wait for a reset

    def _on_step(self) -> bool:
        return self.referee.goes_on(self.model.num_timesteps, self.model._n_updates)

    def _act(self, batch: Any) -> np.ndarray:
        if normalizer := self.model.get_vec_normalize_env():
            batch = normalizer.normalize_obs(batch)
        return self.model.predict(batch, deterministic=True)[0]


@click.command(help=__doc__)
@click.argument("algorithm", type=click.Choice(["sb3-dqn", "sb3-ppo", "sb3-sac"]))
@click.argument("variant", type=click.Choice(VARIANTS))
@click.argument("task")
@click.option("--seed", default=0)
@click.option("--copies", type=int, help="For a task of scaling.py.")
@click.option("--cap", default=0.0)
def main(
    algorithm: str, variant: str, task: str, seed: int, copies: int | None, cap: float
) -> None:
    torch.set_num_threads(1)
    race = peers_race(task, copies, cap)
    is_sac = algorithm == "sb3-sac"  # it makes one update for each step of all copies
    settings = {} if is_sac else spread(settings_for(algorithm, variant, race), race.copies)
    # Forked, or each copy would spend seconds of start-up on importing torch.
    race.make(delayed=False).close()  # nor on importing the simulator
    env: VecEnv = SubprocVecEnv([race.make] * race.copies, start_method="fork")
    if settings.pop("normalize", False):
        env = VecNormalize(env)
    model = (SAC if is_sac else ALGORITHMS[algorithm])(
        "MlpPolicy", env, seed=seed, device="cpu", **settings
    )
    callback = Refereed(race, seed)
    model.learn(HORIZON, callback=callback)
    env.close()
    print(json.dumps(callback.referee.result()))


if __name__ == "__main__":
    main()
