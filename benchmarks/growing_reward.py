"""Whether learning suffers when the reward's unit grows a thousand times during a run.

CartPole pays 1 for a step, or suddenly 1,000 from each copy's 300th step on. The figure is the
mean length of all training episodes, which is higher the sooner the pole stays up.
"""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import gymnasium as gym
from harness import HERE, Result, Results, markdown, read_summary, trained

STEPS = {"apex": 16_000, "dqn": 16_000, "sac": 10_000}
GROWTHS, CALM_STEPS = (1, 1000), 300


class Growing(gym.RewardWrapper[Any, Any]):
    def __init__(self, growth: float) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self._growth, self._steps = growth, 0

    def reward(self, reward: Any) -> float:
        self._steps += 1
        return float(reward) * (self._growth if self._steps > CALM_STEPS else 1)


def run(agent: str, growth: int, seed: int) -> Result:
    options = "--env=growing_reward:Growing", f"--set=env.kwargs.growth={growth}"
    options += f"--agent={agent}", f"--max-steps={STEPS[agent]}", f"--seed={seed}"
    ratio = f"--set=replay.samples_per_insert={128 if agent == 'sac' else 32}"
    with trained(*options, ratio, "--set=evaluation.every=1000000") as folder:
        summary = read_summary(folder)
    return {name: summary[name] for name in ("env_steps", "episodes", "reward_unit")}


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/growing.jsonl")
@click.option("--seed", "seeds", multiple=True, type=int, default=range(1, 7))
def main(output: Path, seeds: list[int]) -> None:
    results, rows = Results(output), []
    for agent in STEPS:
        for growth in GROWTHS:
            for seed in seeds:
                labels = {"agent": agent, "growth": growth}
                results.ensure(partial(run, agent, growth, seed), **labels, seed=seed)
            lengths = [row["env_steps"] / row["episodes"] for row in results.having(**labels)]
            each = ", ".join(f"{length:.0f}" for length in lengths)
            rows.append([agent, growth, f"{fmean(lengths):.0f}", each])
    print(markdown(["Agent", "Growth", "Mean episode length", "Each seed"], rows))


if __name__ == "__main__":
    main()
