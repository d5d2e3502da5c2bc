"""What the benchmarks share: running commands, and a file that saves each result as it comes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Result = dict[str, Any]
Act = Callable[[Any, dict[str, Any]], Any]
"""From an observation and its info to an action."""


def python(*arguments: object, environment: dict[str, str] | None = None) -> str:
    command = [sys.executable, *map(str, arguments)]
    # In this folder, so that `--env` finds the tasks that are defined here.
    return subprocess.check_output(command, cwd=HERE, env=environment, text=True)


def peer_result(interpreter: str, *arguments: str) -> Result:
    """A peer's script prints it as its last line, and may need a venv of its own."""
    output = subprocess.check_output([interpreter, *arguments], cwd=HERE)
    result: Result = json.loads(output.splitlines()[-1])
    return result


def read_lines(path: Path) -> list[Result]:
    return [json.loads(line) for line in path.read_text().splitlines()]


@contextmanager
def trained(*options: object, environment: dict[str, str] | None = None) -> Iterator[Path]:
    """The folder of a finished `apex train`."""
    with tempfile.TemporaryDirectory() as folder:
        python(
            "-m", "apex_mesh.cli", "train", f"--run-dir={folder}", *options, environment=environment
        )
        yield Path(folder)


def read_summary(folder: Path) -> Result:
    summary: Result = json.loads((folder / "summary.json").read_text())
    return summary


def learning_curve(folder: Path, figure: str = "eval_return") -> list[list[float]]:
    """The seconds and the value wherever `figure` changed, and at the end."""
    rows, curve = read_lines(folder / "metrics.jsonl"), []
    for row in rows:
        value = row[figure]
        if value is not None and (not curve or round(value, 3) != curve[-1][1] or row is rows[-1]):
            curve.append([round(row["train_seconds"], 1), round(value, 3)])
    return curve


def evaluate(folder: Path, *options: object) -> Result:
    output = python("-m", "apex_mesh.cli", "eval", folder, "--json", *options)
    answer: Result = json.loads(output.splitlines()[-1])  # Sinergym's pydot prints as torch loads
    return answer


def fresh_return(folder: Path, episodes: int, seed: int) -> float:
    answer = evaluate(folder, f"--episodes={episodes}", f"--seed={1000 + seed}")
    return float(f"{answer['mean_return']:.5g}")


def episode_return(env: Any, act: Act, seed: int) -> float:
    """By a plain loop, as a user would write it."""
    (observation, info), total, over = env.reset(seed=seed), 0.0, False
    while not over:
        observation, reward, terminal, timeout, info = env.step(act(observation, info))
        total, over = total + float(reward), terminal or timeout
    return total


def markdown(heading: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [list(heading), *rows]
    lines.insert(1, ["---" for _ in lines[0]])
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def package(checkout: Path, folder: Path) -> dict[str, str]:
    """The environment in which `apex_mesh` is that checkout's."""
    shutil.copytree(checkout / "api", folder / "apex_mesh")
    for part in "actor", "cli", "common", "learner", "replay":
        shutil.copytree(checkout / part, folder / "apex_mesh" / part)
    return os.environ | {"PYTHONPATH": str(folder)}


class Results:
    """A second call of a benchmark goes on where the first stopped."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path, self._rows = path, read_lines(path)

    def having(self, **labels: object) -> list[Result]:
        return [row for row in self._rows if labels.items() <= row.items()]

    def ensure(self, measure: Callable[[], Result], **labels: object) -> None:
        """Measure and save, unless a result with these labels is there."""
        if not self.having(**labels):
            self._rows.append(row := labels | measure())
            with self._path.open("a") as file:
                print(json.dumps(row), file=file)
