"""A third-party simulator: the traffic lights of one junction in SUMO.

pip install eclipse-sumo sumo-rl
apex train --env junction:junction --max-seconds 300 --run-dir runs/junction
python junction.py runs/junction
"""

import os
from contextlib import redirect_stdout
from importlib.resources import files
from itertools import cycle
from typing import Any

import click
import gymnasium as gym
import numpy as np
import sumo

os.environ["SUMO_HOME"] = sumo.SUMO_HOME  # sumo-rl reads it on import

from sumo_rl import SumoEnvironment, TrafficSignal

NETWORK = files("sumo_rl") / "nets/2way-single-intersection"
EPISODE_SECONDS, STEP_SECONDS = 600, 5
CYCLES = (20, 20, 20, 20), (15, 10, 25, 15), (15, 10, 30, 15), (20, 10, 35, 20)
"""The seconds of each phase: north-south, its left turns, the busier east-west, its left turns."""


def queue(signal: TrafficSignal) -> float:
    """An episode's return is minus the mean number of cars that wait.

    That includes cars with no room to enter the map, or letting a road fill up would pay.
    """
    cars = signal.get_total_queued() + len(signal.sumo.simulation.getPendingVehicles())
    return -cars * STEP_SECONDS / EPISODE_SECONDS


class FreshTraffic(gym.Wrapper):
    """sumo-rl alone would repeat the last seed's traffic in every later episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        with redirect_stdout(None):  # it prints while it waits for a new SUMO process
            return self.env.reset(seed=int(self.np_random.integers(2**31)))


def junction(own_programme: bool = False) -> gym.Env:
    """The action picks which of four phases is green, unless the network's programme does."""
    env = SumoEnvironment(
        str(NETWORK / "single-intersection.net.xml"),
        str(NETWORK / "single-intersection-horizontal.rou.xml"),
        single_agent=True,
        num_seconds=EPISODE_SECONDS,
        delta_time=STEP_SECONDS,
        reward_fn=queue,
        fixed_ts=own_programme,
        add_system_info=False,
        add_per_agent_info=False,
        sumo_warnings=False,
        # Without the offset, cars would arrive at even intervals.
        additional_sumo_cmd="--no-step-log --random-depart-offset 60",
    )
    return FreshTraffic(env)


def fixed_return(seconds: tuple[int, ...] | None, seeds: range) -> float:
    """The mean return of a cycle with these `seconds`, or of the network's own programme."""
    plan = np.repeat(range(4), np.array(seconds) // STEP_SECONDS) if seconds else [None]
    total = 0.0
    with junction(own_programme=not seconds) as env:
        for seed in seeds:
            env.reset(seed=seed)
            phases, over = cycle(plan), False
            while not over:
                _, reward, _, over, _ = env.step(next(phases))
                total += reward
    return total / len(seeds)


@click.command(help="Score a run's policy beside fixed signal cycles, on the same traffic.")
@click.argument("run_dir")
@click.option("--episodes", default=10)
@click.option("--seed", default=1000)
def main(run_dir: str, episodes: int, seed: int) -> None:
    from apex_mesh import evaluate  # here, since it loads torch, which the env has no use for

    learned = evaluate(run_dir, episodes=episodes, seed=seed)["mean_return"]
    seeds = range(seed, seed + episodes)
    own = fixed_return(None, seeds)
    best, seconds = max((fixed_return(seconds, seeds), seconds) for seconds in CYCLES)
    click.echo(f"The saved policy: {learned:.1f}")
    click.echo(f"The network's own programme: {own:.1f}")
    click.echo(f"The best of {len(CYCLES)} fixed cycles, with {seconds} s: {best:.1f}")


if __name__ == "__main__":
    main()
