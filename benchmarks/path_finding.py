"""Trains `dhc` with and without communication, and scores both beside a baseline.

All are scored on the same seeded maps, which training and its evaluations never saw. Each result is
saved as it comes, and a second call goes on where the first stopped.
"""

from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

import click
import numpy as np
from harness import Result, Results, evaluate, learning_curve, markdown, read_summary, trained
from matplotlib.figure import Figure
from PIL import Image

from apex_mesh import load_policy
from apex_mesh.common.tasks.path_finding.env import PathFinding
from apex_mesh.common.tasks.path_finding.rules import SIGHT

MAPS, FIRST_MAP = 200, 1_000_000
TRIALS = [*product([20], [4, 8]), *product([40], [4, 8, 16])]
"""The side of the map, and the team's size."""
SILENCE = "--set=agent.rounds=0", "--set=agent.message_planes=0"


def follow_hints() -> Result:
    """Each agent takes one of the moves that shorten its way, at random, and waits on its goal."""
    rng, scores = np.random.default_rng(0), []
    for size, agents in TRIALS:
        env, ends = PathFinding(agents, size), []
        for seed in range(FIRST_MAP, FIRST_MAP + MAPS):
            seen, steps, done, late = env.reset(seed=seed)[0], 0, False, False
            while not (done or late):
                hints = seen["views"][:, 2:, SIGHT, SIGHT]
                moves = 1 + (hints * (1 + rng.random(hints.shape))).argmax(1)
                seen, _, done, late, _ = env.step(moves * hints.any(1))
                steps += 1
            ends.append((done, steps))
        scores.append([round(fmean(column), 3) for column in zip(*ends, strict=True)])
    return {"scores": scores}


def score(folder: Path, *changes: str) -> list[list[float]]:
    """For each trial, the success rate and the mean steps."""
    maps, scores = (f"--episodes={MAPS}", f"--seed={FIRST_MAP}"), []
    for size, agents in TRIALS:
        shape = f"--set=env.kwargs.size={size}", f"--set=env.kwargs.agents={agents}"
        answer = evaluate(folder, *maps, *shape, *changes)
        scores.append([round(answer[name], 3) for name in ("success_rate", "mean_steps")])
    return scores


def film(folder: Path, path: Path) -> None:
    """The first of the maps, whatever comes of it."""
    policy = load_policy(folder, {"render_mode": "rgb_array"})
    env, done, late = policy.make_env(), False, False
    seen, frames = env.reset(seed=FIRST_MAP)[0], [Image.fromarray(env.render())]
    while not (done or late):
        seen, _, done, late, _ = env.step(policy.act(seen))
        frames.append(Image.fromarray(env.render()))
    durations = [200] * (len(frames) - 1) + [1500]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0)


def train(seed: int, *options: str, gif: Path | None = None) -> Result:
    task = "--agent=dhc", "--env=apex/PathFinding-v0", "--actors=1", f"--seed={seed}"
    with trained(*task, *options) as folder:
        summary, scores = read_summary(folder), score(folder)
        if gif:
            film(folder, gif)
        return {
            "seconds": round(summary["train_seconds"]),
            "env_steps": summary["env_steps"],
            "success": scores[TRIALS.index((20, 8))][0],
            "scores": scores,
            "greedy": score(folder, "--set=agent.temperature=0"),
            "curve": learning_curve(folder, "eval_success"),
        }


def table(results: Results) -> str:
    rows = []
    for run in results.having():
        for name, suffix in ("scores", ""), ("greedy", ", temperature 0"):
            if name in run:
                cells = (f"{success:.3f} ({steps:.0f})" for success, steps in run[name])
                rows.append([run["system"] + suffix, *cells])
    return markdown(["System", *(f"{n} on {size}x{size}" for size, n in TRIALS)], rows)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seed", default=101)
@click.option("--minutes", default=45.0, help="Of training. Silent agents get as many steps.")
def main(folder: Path, seed: int, minutes: float) -> None:
    results = Results(folder / "path_finding.jsonl")
    results.ensure(follow_hints, system="following the hints")
    talk = partial(train, seed, f"--max-seconds={60 * minutes}", gif=folder / "path_finding.gif")
    results.ensure(talk, system="dhc", seed=seed)
    steps = results.having(system="dhc", seed=seed)[0]["env_steps"]
    silence = partial(train, seed, f"--max-steps={steps}", *SILENCE)
    results.ensure(silence, system="dhc without communication", seed=seed)
    picture = Figure(figsize=(6.5, 3.5), layout="constrained")
    axes = picture.subplots()
    for run in results.having(seed=seed):
        axes.plot(*zip(*run["curve"], strict=True), ".-", label=run["system"], lw=1)
    axes.set(title="8 agents on 20x20", xlabel="Seconds", ylabel="Success rate")
    axes.legend(frameon=False)
    axes.grid(alpha=0.2)
    picture.savefig(folder / "path_finding.png", dpi=100)
    print(table(results))


if __name__ == "__main__":
    main()
