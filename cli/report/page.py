"""Puts a run's held-out episodes and its record together as one HTML file."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from html import escape
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from apex_mesh.cli.evaluate import Played, changes_for, play_saved, summarise
from apex_mesh.cli.naming import as_setting
from apex_mesh.cli.report.charts import chart
from apex_mesh.cli.report.verdict import verdict_on
from apex_mesh.cli.score_table import constraint_rows, describe_guard, number_rows
from apex_mesh.common.base.tables import Tables
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.protocol.status import figure
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.runs.folder import RunFolder, WhichWeights, write_atomically
from apex_mesh.common.runs.records import read_history, read_starts
from apex_mesh.common.spaces.names import numbers_of
from apex_mesh.common.spaces.task import TaskSpec

WORST_EPISODES, MOST_SIGNALS = 3, 6
"""The second holds for observations and for actions, each."""
Kind = Literal["observation", "action"]


class Report(NamedTuple):
    """A notebook shows it as the page."""

    path: Path
    verdict: str

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        page = escape(self.path.read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{page}" sandbox style="width:100%;height:900px;border:0"></iframe>'


def report(
    run_dir: str | PathLike[str],
    output: str | PathLike[str] = "report.html",
    episodes: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    weights: WhichWeights = "best",
    controller: str | Callable[..., Any] | None = None,
    env: str | Callable[..., Any] | None = None,
) -> Report:
    """Write the page of `apex report`. The arguments are those of `evaluate`."""
    changes, rule = changes_for(RunFolder(Path(run_dir)), settings, env), as_setting(controller)
    return Report(
        Path(output),
        write_report(Path(run_dir), Path(output), episodes, seed, changes, weights, rule),
    )


def write_report(
    run_dir: Path,
    output: Path,
    episodes: int | None = None,
    seed: int | None = None,
    changes: Tables | None = None,
    weights: WhichWeights = "best",
    controller: str | None = None,
) -> str:
    """Returns the verdict."""
    run = RunFolder(run_dir)
    played = play_saved(run, episodes, seed, changes or {}, weights, controller, record=None)
    mood, verdict = verdict_on(result := summarise(played))
    title = escape(f"A policy for {result['env']}")
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><link rel="icon" href="data:,">'
    style = files(__package__).joinpath("style.css").read_text()
    parts = [
        f"{head}<title>{title}</title><style>{style}</style><h1>{title}</h1>",
        f'<p id="verdict" class="{mood}">{escape(verdict)}</p>',
        *_scores(played, result),
        *_episodes(played, result),
        *_movement(played),
        *_record(run, played, result),
    ]
    write_atomically(output, "\n".join(parts).encode())
    return verdict


def _table(name: str, heading: str, rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Iterable[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)

    body = line(rows[0], "th") + "".join(line(row, "td") for row in rows[1:])
    return f'<h2>{heading}</h2><table id="{name}">{body}</table>' * (len(rows) > 1)


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def _scores(played: Played, result: dict[str, Any]) -> Iterator[str]:
    yield _table("numbers", "Results", number_rows(result))
    first, count = result["seed"], result["episodes"]
    cases = ", ".join(played.agent.config.evaluation.kwargs)
    text = f"These are means over {count} episodes, from the seed {first} on"
    text += f", with the held-out {cases}." if cases else "."
    if played.controller:
        text += " Both players had the same ones. A change whose interval includes 0 may be luck."
    yield _note(text + f" {describe_guard(result)}" * result["guarded"])
    yield _table("constraints", "Constraints", constraint_rows(result))


def _episodes(played: Played, result: dict[str, Any]) -> Iterator[str]:
    """The worst are those with the lowest lead, or without a controller the lowest return."""
    returns, its = np.array(result["returns"]), result.get("controller_returns")
    order, first = np.argsort(returns - (its or 0)).tolist(), result["seed"]
    rows = [["Seed", "Steps", "Policy", *["Controller", "Difference"] * bool(its)]]
    for place in order[:WORST_EPISODES]:
        episode, own = played.episodes["policy"][place], returns[place]
        numbers = [own, its[place], own - its[place]] if its else [own]
        steps = f"{episode.steps:,}" + ", then failed" * (episode.ending == "failed")
        rows.append([str(first + place), steps, *map(figure, numbers)])
    yield _table("worst", "The worst episodes" + " beside the controller" * bool(its), rows)
    if not (seeds := [first + n for n in order if first + n in played.steps.get("policy", ())]):
        return
    legend = " and ".join(f'<b class="{name}">the {name}</b>' for name in played.steps)
    yield f'<h2>Two episodes over time</h2><p class="note">The lines are {legend}.</p>'
    shown = {"A typical one": seeds[len(seeds) // 2], "The worst one": seeds[0]}
    columns = (
        f"<div><p>{name}, with the seed {seed}</p>{''.join(_signals(played, seed))}</div>"
        for name, seed in shown.items()
    )
    yield f'<div class="pair">{"".join(columns)}</div>'


def _numbers(task: TaskSpec, episode: Trajectory, kind: Kind) -> Array:
    """[steps, names]."""
    values, space = getattr(episode, f"{kind}s"), getattr(task, f"{kind}_space")
    return np.array([numbers_of(space, value) for value in values[: len(episode.actions)]])


def _signals(played: Played, seed: int) -> Iterator[str]:
    task, kinds = played.agent.task, list[Kind](["observation", "action"])
    episodes = {name: steps[seed] for name, steps in played.steps.items() if seed in steps}
    for kind in kinds:
        numbers = {name: _numbers(task, own, kind) for name, own in episodes.items()}
        for place, name in enumerate((names := task.names(kind))[:MOST_SIGNALS]):
            lines = {
                who: (range(1, len(own) + 1), own[:, place].tolist())
                for who, own in numbers.items()
            }
            yield chart(name, lines, "steps")
        if len(names) > MOST_SIGNALS:
            yield _note(f"The {kind} has {len(names)} numbers. apex eval --trace writes them all.")


def _movement(played: Played) -> Iterator[str]:
    task, players = played.agent.task, {name: own for name, own in played.steps.items() if own}
    rows = [["Per episode", *(f"{n.title()}: {k}" for k in ("changes", "travel") for n in players)]]
    moves = [
        [abs(np.diff(_numbers(task, each, "action"), axis=0)) for each in episodes.values()]
        for episodes in players.values()
    ]
    columns = [np.mean([(each > 0).sum(0) for each in own], axis=0) for own in moves]
    columns += [np.mean([each.sum(0) for each in own], axis=0) for own in moves]
    for place, name in enumerate(task.names("action")[: 2 * MOST_SIGNALS] if players else []):
        rows.append([name, *(figure(column[place], ",.4g") for column in columns)])
    yield _table("movement", "How much the actions move", rows)
    if rules := ", ".join(f"{name} = {value}" for name, value in task.action_rules.items()):
        yield _note(f"Every player was held to {rules}.")


def _record(run: RunFolder, played: Played, result: dict[str, Any]) -> Iterator[str]:
    history, config = read_history(run) if run.metrics.exists() else [], played.agent.config
    text = f"The simulator failed in {result['failures']} of the policy's episodes here"
    if played.controller:
        text += f", and in {result['controller_score']['failures']} of the controller's"
    restarts = (
        f" In training, {history[-1].env_restarts:,} copies were replaced." if history else ""
    )
    yield f"<h2>Simulator failures</h2><p>{escape(text)}.{restarts}</p>"
    text = f"This is {config.agent.name} after {result['updates']:,} updates, with the seed "
    text += f"{config.run.seed}." + f" The controller is {played.controller}." * bool(
        played.controller
    )
    if history:
        time = timedelta(seconds=round(history[-1].train_seconds))
        text += f" The run took {history[-1].env_steps:,} steps in {time}, on {history[-1].device}."
    for start in read_starts(run)[-1:]:
        text += f" It was last started on {start.time[:10]}"
        text += f", with apex-mesh {start.versions.get('apex-mesh', '')}"
        if git := start.git:
            text += f", at the commit {git.commit[:10]}" + " with changes" * git.modified
        code = ", ".join(f"{name} ({digest[:8]})" for name, digest in start.code.items())
        text += "." + f" The env's code was {code}." * bool(code)
    yield f"<h2>What was trained</h2><p>{escape(text)}</p>"
    steps = [row.env_steps for row in history]
    lines = {
        player: (steps, [row.figures().get(f"{name}_return", np.nan) for row in history])
        for player, name in (("policy", "eval"), ("controller", "controller"))
    }
    yield f'<div id="curve">{chart("Return while it learned", lines, "steps")}</div>'
