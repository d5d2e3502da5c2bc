"""What the aids to exploration are worth: scores after a fixed number of steps, with each one off.

`door` needs the package minigrid. Each result is saved as it comes, and a second call goes on where
the first stopped.
"""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import gymnasium as gym
import torch
from harness import HERE, Result, Results, episode_return, markdown, trained

from apex_mesh import evaluate, load_policy

TASKS = {
    "car": ("--env=MountainCar-v0", "--preset=vector", "--max-steps=20000"),
    "door": (
        *("--env=minigrid:MiniGrid-DoorKey-5x5-v0", "--max-steps=20000"),
        "--set=env.wrappers=['minigrid.wrappers:ImgObsWrapper']",
    ),
    "cheetah": ("--env=HalfCheetah-v5", "--max-steps=30000"),
    "pendulum": ("--env=Pendulum-v1", "--max-steps=4000"),
}
"""Each ends about where learning shows, so that a change of speed does too."""
OFF = {"car": ("state_noise=0",), "door": ("widen_unpaid=false",)}
OFF |= dict.fromkeys(["cheetah", "pendulum"], (SWITCHES := "terminates",))
"""The aids that can matter to each."""


class EndsOnce(gym.Wrapper[Any, Any, Any, Any]):
    """One early termination turns off all that `sac` does for envs that never terminate."""

    steps = 0

    def step(self, action: Any) -> Any:
        observation, reward, terminal, *rest = self.env.step(action)
        self.steps += 1
        return observation, reward, terminal or self.steps == 5, *rest


def measure(task: str, off: str, seed: int) -> Result:
    setting = "env.wrappers=['ablation:EndsOnce']" if off == SWITCHES else f"agent.{off}"
    with trained(*TASKS[task], f"--seed={seed}", *[f"--set={setting}"] * bool(off)) as folder:
        if SWITCHES not in OFF[task]:
            return {"return": round(evaluate(folder, 50)["mean_return"], 3)}
        policy = load_policy(folder, weights="final")
        with gym.make(TASKS[task][0].removeprefix("--env=")) as env:
            return {"return": round(fmean(play(policy, env, n) for n in range(20)), 1)}


def play(policy: Any, env: gym.Env[Any, Any], seed: int) -> float:
    policy.reset()
    return episode_return(env, policy.act, seed)


def table(results: Results) -> str:
    def cell(task: str, off: str) -> str:
        return ", ".join(f"{run['return']:.3g}" for run in results.having(task=task, off=off))

    rows = ([task, off, cell(task, ""), cell(task, off)] for task in TASKS for off in OFF[task])
    return markdown(["Task", "Aid", "With", "Without"], rows)


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/ablation.jsonl")
@click.option("--task", "tasks", multiple=True, type=click.Choice(TASKS), default=list(TASKS))
@click.option("--seed", "seeds", multiple=True, type=int, default=range(101, 104))
def main(output: Path, tasks: list[str], seeds: list[int]) -> None:
    torch.set_num_threads(1)
    results = Results(output)
    for seed, task, off in ((s, t, off) for s in seeds for t in tasks for off in ("", *OFF[t])):
        results.ensure(partial(measure, task, off, seed), task=task, off=off, seed=seed)
    print(table(results))


if __name__ == "__main__":
    main()
