"""Rewrites the table and the picture of docs/agents/README.md from the records in results/.

It trains nothing. Each agent is shown on a task that it exists for, with every recorded seed.
"""

from statistics import median
from typing import NamedTuple

from harness import HERE, Result, Results, markdown

PAGE, PICTURE = HERE.parent / "docs/agents/README.md", HERE / "results/agents.png"
MARK = "<!-- Written by benchmarks/overview.py -->\n"


class Entry(NamedTuple):
    task: str
    record: str
    labels: dict[str, str]
    score: str = "fresh"
    """The field with the score of the saved policy."""
    has_target: bool = True

    def runs(self) -> list[Result]:
        return Results(HERE / f"results/{self.record}.jsonl").having(**self.labels)


def from_study(title: str, **labels: str) -> Entry:
    return Entry(title, "curves", labels)


ENTRIES = {
    "apex": from_study("MinAtar Breakout, to 25", study="breakout", agent="apex"),
    "sac": Entry(
        "Slow BipedalWalker, to 280",
        "continuous",
        {"system": "apex-mesh", "task": "legs"},
        "best_score",
    ),
    "ppo": Entry(
        "LunarLander, to 200",
        "on_policy",
        {"system": "ppo", "task": "LunarLander-v3"},
        "fresh_return",
    ),
    "dqn": from_study("CartPole, to 475", study="cartpole", agent="dqn"),
    "rainbow": from_study("MinAtar Breakout, to 25", study="breakout", agent="rainbow"),
    "r2d2": from_study("CartPole without velocities, to 400", study="blind", agent="r2d2"),
    "rlsvi": from_study("Deep Sea 30, to 0.98", study="deepsea", task="30", agent="rlsvi"),
    "a3c": from_study("Wordle with 1,000 words, to 9", study="wordle", task="1,000 words"),
    "offpolicy-ac": from_study("Pong from RAM, to 3", study="pong"),
    "dhc": Entry("Path finding: success rate", "path_finding", {"system": "dhc"}, "success"),
    "dpg": Entry("Pendulum, for 8 s", "curves", {"study": "pendulum"}, has_target=False),
}


def updated_page() -> str:
    rows = []
    for agent, entry in ENTRIES.items():
        runs = entry.runs()
        seconds, steps = (median(run[name] for run in runs) for name in ("seconds", "env_steps"))
        missed = (run.get("reached", run.get("reached_target")) is False for run in runs)
        scores = ", ".join(
            f"{run[entry.score]:.3g}" + " (missed)" * (miss and entry.has_target)
            for run, miss in zip(runs, missed, strict=True)
        )
        rows.append(
            [f"[`{agent}`]({agent}.md)", entry.task, f"{seconds:,.0f}", f"{steps:,.0f}", scores]
        )
    table = markdown(["Agent", "Task", "Seconds", "Env steps", "Each seed's score"], rows)
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(MARK)
    return f"{before}{MARK}\n{table}\n\n{rest[rest.index('![') :]}"


def draw() -> None:
    from matplotlib.figure import Figure

    picture = Figure(figsize=(12, 7.5), layout="constrained")
    for place, (agent, entry) in enumerate(ENTRIES.items(), start=1):
        axes = picture.add_subplot(3, 4, place)
        for run in entry.runs():
            seconds, *_, scores = zip(*run["curve"], strict=True)
            axes.plot(seconds, scores, ".-", lw=1, markersize=2, label=str(run["seed"]))
        axes.set_title(f"{agent}\n{entry.task}", fontsize=9)
        axes.legend(frameon=False, fontsize=7, title="Seed", title_fontsize=7)
        axes.grid(alpha=0.2)
    picture.supxlabel("Seconds")
    picture.supylabel("Evaluation score")
    picture.savefig(PICTURE, dpi=90)


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
    draw()
