"""Kills env workers, the actor, Redis and the learner at random, in a run that must reach a target.

Each victim gets SIGKILL. A role stays away for one to two seconds, and is started again. Redis
comes back empty. The target counts only for a score that comes in after the last kill.
"""

import json
import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import click
import psutil
from harness import Result, fresh_return, learning_curve, markdown, read_summary
from live_run import Roles, wait_for
from matplotlib.figure import Figure

WORKER = "env worker"
ROLES = "actor", "Redis", "learner", WORKER
QUEUED_STEPS = 768
"""More than can wait in Redis, so the actor too must be working."""


class Run(Roles):
    """One of each role, so that nothing goes on until a victim is back."""

    def __init__(self, folder: Path, options: list[str], stack: ExitStack) -> None:
        own = f"--run-dir={folder}", "--set=env.isolate=true"
        super().__init__(stack, [*own, *options], ["actor"])
        self.family: set[psutil.Process] = set()
        """All that the actors have started."""
        self._wait_for_progress()

    def _workers(self) -> list[psutil.Process]:
        """The children of the keepers, which are those of the actor's fork server."""
        keepers = [k for server in self.processes["actor"].children() for k in server.children()]
        return [worker for keeper in keepers for worker in keeper.children()]

    def _wait_for_progress(self) -> None:
        first = self.status()
        wait_for(
            lambda: (
                (now := self.status()).env_steps > first.env_steps + QUEUED_STEPS
                and now.updates > first.updates
            )
        )

    def kill(self, name: str, away: float) -> Result:
        """The recovery is the time from its new start until steps and updates are seen to rise."""
        learner, before = self.read("learner"), self.status()
        seconds, started = before.train_seconds, time.monotonic()
        if name == WORKER:
            random.choice(wait_for(self._workers)).kill()
            wait_for(lambda: self.status().env_restarts > before.env_restarts)
        else:
            self.family |= set(self.processes["actor"].children(recursive=True))
            self.processes[name].kill()
            self.processes[name].wait()
            time.sleep(away)
            started = time.monotonic()
            self.start(name)
        if name == "learner":
            wait_for(lambda: self.read("learner") not in (None, learner))
        self._wait_for_progress()
        return {"role": name, "at": seconds, "recovery": round(time.monotonic() - started, 1)}


def chaos(env: str, target: float, kills: int, seed: int) -> Result:
    rng = random.Random(seed)
    victims = rng.sample([ROLES[number % len(ROLES)] for number in range(kills)], kills)
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, killed = Path(name), []
        run = Run(folder, [f"--env={env}", f"--seed={seed}"], stack)
        for victim in victims:
            time.sleep(rng.uniform(0, 0.5))
            killed.append(run.kill(victim, away=rng.uniform(1, 2)))
        old = run.status().eval_return
        wait_for(lambda: (new := run.status().eval_return) not in (None, old) and new >= target)
        run.processes["learner"].terminate()
        assert run.processes["learner"].wait() == 0
        run.processes["actor"].kill()
        _, left = psutil.wait_procs(run.family, 10)
        summary, fresh = read_summary(folder), fresh_return(folder, 100, seed)
        figures = (
            "train_seconds",
            "eval_return",
            "lost_messages",
            "rejected_messages",
            "env_restarts",
        )
        result = {name: summary[name] for name in figures}
        curves = {name: learning_curve(folder, name) for name in ("train_return", "eval_return")}
        return result | {
            "fresh": fresh,
            "processes_left": len(left),
            "kills": killed,
            "curves": curves,
        }


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seed", default=101)
@click.option("--kills", "count", default=300)
def main(folder: Path, seed: int, count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    result = chaos("LunarLander-v3", 200, kills=count, seed=seed)
    (folder / "chaos.json").write_text(json.dumps(result) + "\n")
    picture, rows = Figure(figsize=(9, 3.2), layout="constrained"), []
    axes = picture.subplots()
    curves, kills = result.pop("curves"), result.pop("kills")
    axes.plot(*zip(*curves["train_return"], strict=True), color="black", label="training")
    axes.plot(*zip(*curves["eval_return"], strict=True), ".", color="C4", label="greedy")
    for number, name in enumerate(ROLES):
        at, times = zip(
            *((k["at"], k["recovery"]) for k in kills if k["role"] == name), strict=True
        )
        upright = {"transform": axes.get_xaxis_transform(), "lw": 1, "alpha": 0.6}
        axes.vlines(at, 0, 0.06, f"C{number}", label=f"{name} killed", **upright)
        rows.append([name, len(times), f"{median(times):.1f}", max(times)])
    axes.set(title="LunarLander-v3", xlabel="Training seconds", ylabel="Return")
    picture.legend(loc="outside lower center", ncols=6, frameon=False)
    picture.savefig(folder / "chaos.png", dpi=100)
    print(f"{markdown(['Victim', 'Kills', 'Median recovery, s', 'Longest'], rows)}\n\n{result}")


if __name__ == "__main__":
    main()
