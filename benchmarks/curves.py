"""The learning curves in the agents' pages: runs a study, draws it, and prints its table.

Each run is saved as it ends, and a second call goes on where the first stopped.
"""

import json
from functools import partial
from pathlib import Path
from statistics import median

import click
from harness import (
    HERE,
    Result,
    Results,
    fresh_return,
    learning_curve,
    markdown,
    python,
    read_summary,
    trained,
)
from matplotlib.figure import Figure
from studies import PEER, SEA_SIZES, STUDIES, Study


def run(study: Study, task: str, agent: str, seed: int) -> Result:
    options = [*study.tasks[task].split(), *study.agents[agent].split(), f"--seed={seed}"]
    if agent == PEER:
        result: Result = json.loads(python(HERE / "sb3_minatar.py", *options))
        return result
    with trained("--actors=1", f"--agent={agent.split()[0]}", *options) as folder:
        curve, last = learning_curve(folder), read_summary(folder)
        fresh = fresh_return(folder, study.fresh_episodes, seed)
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
    for task, agent, seed in study.runs():
        measure = partial(run, study, task, agent, seed)
        results.ensure(measure, study=name, task=task, agent=agent, seed=seed)
    print(table(name, results))
    if not any(result["curve"] for result in results.having(study=name)):
        return
    picture = Figure(figsize=(12, 3) if name == "minatar" else (6.5, 3.5), layout="constrained")
    (draw_episodes_by_size if name == "deepsea" else draw_curves)(name, results, picture)
    picture.axes[0].legend(frameon=False)
    for axes in picture.axes:
        axes.grid(alpha=0.2)
    picture.savefig(folder / f"{name}.png", dpi=100)


if __name__ == "__main__":
    main()
