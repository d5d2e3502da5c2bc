"""The learning curves in the agents' pages: runs a study, draws it, and prints its table.

Each run is saved as it ends, and a second call goes on where the first stopped.
"""

import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import click
from harness import HERE, Result, Results, fresh_return, markdown, python, read_lines, trained
from matplotlib.figure import Figure

MINATAR_GAMES = "Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"
SEA_SIZES = 10, 20, 30
PEER = "sb3-dqn"
PLAIN_NETWORK = (
    "--set=network.hidden=[50,50] --set=network.layer_norm=false --set=network.standardize=false"
)


@dataclass(frozen=True)
class Study:
    tasks: dict[str, str]
    """Each task's options for `apex train`."""
    agents: dict[str, str]
    """Each agent's own options. A further word in its name tells variants apart."""
    seeds: int = 3
    fresh_episodes: int = 100
    only: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For an agent that skips some tasks, those that it runs."""


def plain(*agents: str) -> dict[str, str]:
    return dict.fromkeys(agents, "")


STUDIES = {
    "cartpole": Study(
        {"CartPole-v1": "--env=CartPole-v1 --target-return=475 --max-seconds=120"},
        plain("apex", "dqn", "rainbow", "r2d2", "rlsvi"),
    ),
    "breakout": Study(
        {"MinAtar Breakout": "--env=MinAtar/Breakout-v1 --target-return=25 --max-seconds=600"},
        plain("apex", "rainbow"),
    ),
    "minatar": Study(
        {game: f"--env=MinAtar/{game}-v1 --max-seconds=180" for game in MINATAR_GAMES},
        plain("apex", PEER),
        seeds=1,
    ),
    "cue": Study(
        {
            "A cue 20 steps before the choice": "--env=memory_tasks:Cue --target-return=0.99 "
            "--max-seconds=30 --set=evaluation.episodes=100"
        },
        plain("r2d2", "apex"),
        fresh_episodes=1000,
    ),
    "blind": Study(
        {
            "CartPole without velocities": "--env=memory_tasks:blind_cartpole "
            "--target-return=400 --max-seconds=180"
        },
        {"r2d2": "--preset=cartpole"},
    ),
    "deepsea": Study(
        {
            str(size): f"--env=apex/DeepSea-v0 --set=env.kwargs.size={size} --target-return=0.98 "
            + ("--max-episodes=10000 --max-seconds=60" if size <= 20 else "--max-seconds=240")
            for size in SEA_SIZES
        },
        plain("rlsvi", "dqn") | {"dqn plain": PLAIN_NETWORK},
        seeds=5,
        fresh_episodes=1,
        only={"dqn": ("10", "20"), "dqn plain": ("20",)},
    ),
    "swingup": Study(
        {"Cart-pole swing-up": "--env=apex/CartPoleSwingUp-v0 --max-seconds=120"},
        plain("rlsvi", "dqn"),
        fresh_episodes=20,
    ),
    "atari100k": Study(
        {"Ms Pac-Man": "--env=ALE/MsPacman-v5 --max-steps=100000"},
        {"rainbow": "--preset=data-efficient"},
        seeds=1,
        fresh_episodes=30,
    ),
}


def run(study: Study, task: str, agent: str, seed: int) -> Result:
    options = [*study.tasks[task].split(), *study.agents[agent].split(), f"--seed={seed}"]
    if agent == PEER:
        result: Result = json.loads(python(HERE / "sb3_minatar.py", *options))
        return result
    with trained("--actors=1", f"--agent={agent.split()[0]}", *options) as folder:
        rows = read_lines(folder / "metrics.jsonl")
        fresh = fresh_return(folder, study.fresh_episodes, seed)
    curve: list[list[float]] = []
    for row in rows:
        score = row["eval_return"]
        if score is not None and (not curve or round(score, 3) != curve[-1][1] or row is rows[-1]):
            curve.append([round(row["train_seconds"], 1), round(score, 3)])
    last = rows[-1]
    totals = {name: last[name] for name in ("env_steps", "episodes", "reached_target")}
    return totals | {"seconds": round(last["train_seconds"], 1), "fresh": fresh, "curve": curve}


def table(name: str, results: Results) -> str:
    study, rows = STUDIES[name], []
    for task in study.tasks:
        for agent in study.agents:
            if runs := results.having(study=name, task=task, agent=agent):
                aimed = "--target-return" in study.tasks[task]
                times = (
                    f"{r['seconds']:.1f}" if r["reached_target"] or not aimed else "missed"
                    for r in runs
                )
                totals = (f"{median(r[n] for r in runs):,.0f}" for n in ("env_steps", "episodes"))
                fresh = ", ".join(f"{r['fresh']:g}" for r in runs)
                rows.append([task, f"`{agent}`", ", ".join(times), fresh, *totals])
    heading = "Task", "Agent", "Seconds", "Saved policy", "Env steps", "Episodes"
    return markdown(heading, rows)


def draw_curves(name: str, results: Results, picture: Figure) -> None:
    study = STUDIES[name]
    panels = picture.subplots(1, len(study.tasks), squeeze=False)[0]
    for axes, task in zip(panels, study.tasks, strict=True):
        for number, agent in enumerate(study.agents):
            for seed, result in enumerate(results.having(study=name, task=task, agent=agent)):
                curve, label = zip(*result["curve"], strict=True), "_" * bool(seed) + agent
                axes.plot(*curve, ".-", color=f"C{number}", label=label, lw=1, markersize=3)
        axes.set(title=task, xlabel="Seconds")
    panels[0].set_ylabel("Greedy return")


def draw_episodes_by_size(name: str, results: Results, picture: Figure) -> None:
    axes = picture.subplots()
    for number, agent in enumerate(STUDIES[name].agents):
        for solved, marker, label in (True, "o", agent), (False, "x", f"{agent}, unsolved"):
            if runs := results.having(study=name, agent=agent, reached_target=solved):
                sizes, episodes = zip(*((int(r["task"]), r["episodes"]) for r in runs), strict=True)
                axes.plot(sizes, episodes, marker, color=f"C{number}", label=label, alpha=0.7)
    axes.set(title="Deep Sea", xlabel="Size", ylabel="Episodes", yscale="log", xticks=SEA_SIZES)


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(STUDIES))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def main(name: str, folder: Path) -> None:
    study, results = STUDIES[name], Results(folder / "curves.jsonl")
    for seed in range(101, 101 + study.seeds):
        for task in study.tasks:
            for agent in study.agents:
                if task in study.only.get(agent, study.tasks):
                    measure = partial(run, study, task, agent, seed)
                    results.ensure(measure, study=name, task=task, agent=agent, seed=seed)
    picture = Figure(figsize=(12, 3) if name == "minatar" else (6.5, 3.5), layout="constrained")
    (draw_episodes_by_size if name == "deepsea" else draw_curves)(name, results, picture)
    picture.axes[0].legend(frameon=False)
    for axes in picture.axes:
        axes.grid(alpha=0.2)
    picture.savefig(folder / f"{name}.png", dpi=100)
    print(table(name, results))


if __name__ == "__main__":
    main()
