"""Third-party simulators with no settings, beside Stable-Baselines3's defaults in the same time.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import gymnasium as gym
import numpy as np
import stable_baselines3
import tomli_w
import torch
from harness import HERE, Result, Results, episode_return, markdown, read_summary, trained
from simulator_tasks import SIMULATORS, Simulator
from stable_baselines3.common.callbacks import BaseCallback

from apex_mesh import evaluate
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.make import as_single_env, make_copy, make_own
from apex_mesh.common.envs.parallel import is_parallel_env

SYSTEMS = "apex-mesh", "random", "sb3-ppo", "sb3-dqn", "sb3-sac"
FIRST_EPISODE, SUPERSUIT_COPIES = 1000, 8


def ours(simulator: Simulator, seed: int) -> Result:
    with tempfile.NamedTemporaryFile(suffix=".toml") as config:
        Path(config.name).write_text(tomli_w.dumps({"env": simulator.settings()}))
        options = f"--config={config.name}", f"--max-seconds={simulator.seconds}", f"--seed={seed}"
        with trained(*options) as folder:
            score = evaluate(folder, simulator.episodes, FIRST_EPISODE, controller=simulator.rule)
            steps = read_summary(folder)["env_steps"]
    rule = {"rule": round(score["controller_return"], 3)} if simulator.rule else {}
    return {"env_steps": steps, "score": round(score["mean_return"], 3), **rule}


class Deadline(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._end = time.monotonic() + seconds

    def _on_step(self) -> bool:
        return time.monotonic() < self._end


class Player:
    """A peer's greedy policy, or without one a random policy."""

    def __init__(self, env: gym.Env, model: Any = None) -> None:
        self._env, self._model = env, model

    def act(self, observation: Any, *_: object) -> Any:
        if self._model is None:
            return self._env.action_space.sample()
        flat = gym.spaces.flatten(self._env.observation_space, observation)
        return self._model.predict(flat, deterministic=True)[0][()]


def training_env(settings: EnvSettings) -> Any:
    """One flattened env, or the agents of several through SuperSuit, as PettingZoo's guide has."""
    if isinstance(own := make_own(settings), gym.Env):
        return gym.wrappers.FlattenObservation(own)
    import supersuit

    each = supersuit.pettingzoo_env_to_vec_env_v1(own)
    return supersuit.concat_vec_envs_v1(each, SUPERSUIT_COPIES, base_class="stable_baselines3")


def peer(system: str, simulator: Simulator, seed: int) -> Result:
    settings, model = EnvSettings(**simulator.settings()), None
    if system != "random":
        torch.manual_seed(seed)  # SuperSuit's envs take no seed from SB3
        np.random.seed(seed)
        with closing(training_env(settings)) as env:
            model = getattr(stable_baselines3, system[4:].upper())("MlpPolicy", env, device="cpu")
            model.learn(_horizon(system, env, simulator), Deadline(simulator.seconds))
    with closing(make_copy(settings)) as env:
        player, total = Player(as_single_env(env, settings), model), 0.0
        for seed in range(FIRST_EPISODE, FIRST_EPISODE + simulator.episodes):
            total += (team_return if is_parallel_env(env) else own_return)(env, player, seed)
    steps = model.num_timesteps if model else 0
    return {"env_steps": steps, "score": round(total / simulator.episodes, 3)}


def own_return(env: Any, player: Player, seed: int) -> float:
    return episode_return(env, lambda seen, _: player.act(seen), seed)


def team_return(env: Any, player: Player, seed: int) -> float:
    seen, total = env.reset(seed=seed)[0], 0.0
    while env.agents:
        seen, rewards, *_ = env.step({agent: player.act(seen[agent]) for agent in env.agents})
        total += float(sum(rewards.values()))
    return total


def _horizon(system: str, env: Any, simulator: Simulator) -> int:
    """DQN's epsilon falls over a tenth of it, so that needs about the steps that will be made."""
    if system != "sb3-dqn":
        return 10**9
    started = time.monotonic()
    trial = stable_baselines3.DQN("MlpPolicy", env, device="cpu").learn(10**9, Deadline(5))
    return int(2 * trial.num_timesteps / (time.monotonic() - started) * simulator.seconds)


def table(results: Results) -> str:
    rows = [
        [
            name,
            system,
            *(f"{fmean(run[key] for run in runs):,.5g}" for key in ("score", "env_steps")),
            len(runs),
        ]
        for name in SIMULATORS
        for system in SYSTEMS
        if (runs := results.having(simulator=name, system=system))
    ]
    return markdown(["Simulator", "System", "Score", "Env steps", "Seeds"], rows)


@click.command(help=__doc__)
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--simulator", "names", multiple=True, type=click.Choice(SIMULATORS), default=list(SIMULATORS)
)
@click.option("--system", "systems", multiple=True, type=click.Choice(SYSTEMS), default=SYSTEMS)
@click.option("--seed", "seeds", multiple=True, type=int, default=[101])
def main(output: Path, names: list[str], systems: list[str], seeds: list[int]) -> None:
    torch.set_num_threads(1)
    sys.path.append(examples := str(HERE.parent / "examples"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), examples]))
    results = Results(output)
    for seed in seeds:
        for name in names:
            simulator = SIMULATORS[name]
            for system in filter(systems.__contains__, (*SYSTEMS[:2], *simulator.peers)):
                run = ours if system == "apex-mesh" else partial(peer, system)
                results.ensure(
                    partial(run, simulator, seed), simulator=name, system=system, seed=seed
                )
    print(table(results))


if __name__ == "__main__":
    main()
