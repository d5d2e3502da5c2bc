"""Sorts runs into groups that differ in nothing but their seeds."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import click

from apex_mesh.cli.score_table import aligned
from apex_mesh.common.agents import AGENTS, agent_class
from apex_mesh.common.base.credentials import masked
from apex_mesh.common.base.estimates import confidence_interval
from apex_mesh.common.base.settings import AgentSettings, Config
from apex_mesh.common.base.tables import flatten
from apex_mesh.common.episodes.statistics import TEST_SEED
from apex_mesh.common.protocol.status import Compliance, Score, Status, figure, span
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.records import read_starts, read_status

MEASURED, LONGEST_VALUE = "measured", 40
MAY_CHANGE = "stop.", "run.seed", "run.device", "replay.keep_after_edit"
"""A run that was resumed with other values of these is like one that always had them."""


class Run(NamedTuple):
    """One folder, and what it says."""

    folder: RunFolder
    seed: int
    status: Status

    @property
    def score(self) -> Score | None:
        return self.status.scores.get("best")

    @property
    def constraints(self) -> list[Compliance]:
        return self.score.constraints if self.score else self.status.constraints

    @property
    def mean_return(self) -> float | None:
        """Per step where episodes were cut."""
        if self.score is None:
            return self.status.best_return
        return self.score.return_per_step if self.score.cut_at else self.score.mean_return


class Group(NamedTuple):
    """Runs with the same settings."""

    settings: dict[str, Any]
    """Only those in which some group differs. None stands for unset."""
    runs: list[Run]

    def to_data(self) -> dict[str, Any]:
        returns = [run.mean_return for run in self.runs]
        known = [value for value in returns if value is not None]
        return {
            "settings": self.settings,
            "runs": [str(run.folder.path) for run in self.runs],
            "seeds": [run.seed for run in self.runs],
            "returns": returns,
            "score_sources": [run.status.score_source for run in self.runs],
            "episode_seeds": [run.score and run.score.seed for run in self.runs],
            "cut_at": [run.score and run.score.cut_at for run in self.runs],
            "constraints": [[c.model_dump() for c in run.constraints] for run in self.runs],
            "mean_return": fmean(known) if known else None,
            "interval": confidence_interval(known),
            "env_steps": fmean(run.status.env_steps for run in self.runs),
            "train_seconds": fmean(run.status.train_seconds for run in self.runs),
        }


def group_runs(folders: Sequence[RunFolder]) -> list[Group]:
    groups: dict[str, Group] = {}
    distinct = {folder.path.resolve(): folder for folder in folders}.values()
    for folder, status in _on_the_same_episodes({f: read_status(f) for f in distinct}).items():
        settings = _settings_of(folder)
        run = Run(folder, settings.pop("run.seed"), status)
        key = json.dumps(settings, sort_keys=True)
        groups.setdefault(key, Group(settings, [])).runs.append(run)
    tables = [group.settings for group in groups.values()]
    names = sorted({name for table in tables for name in table}, key=_most_telling_first)
    differing = [n for n in names if any(t.get(n) != tables[0].get(n) for t in tables)]
    return [Group({n: g.settings.get(n) for n in differing}, g.runs) for g in groups.values()]


def _on_the_same_episodes(statuses: dict[RunFolder, Status]) -> dict[RunFolder, Status]:
    """Finished runs mostly have such scores already. Otherwise their policies play them now."""
    for env in {status.env for status in statuses.values()}:
        rivals = [f for f, status in statuses.items() if status.env == env and f.best.exists()]
        scores = [statuses[folder].scores.get("best") for folder in rivals]
        played = {score and (score.seed, score.episodes, score.cut_at) for score in scores}
        if len(rivals) < 2 or (len(played) == 1 and None not in played):
            continue
        from apex_mesh.cli.evaluate import USUAL_EPISODES, evaluate  # it loads torch

        click.echo(f"Playing the policies for {env} on the same episodes.", err=True)
        bounded = [score.episodes for score in scores if score and score.constraints]
        episodes = max([USUAL_EPISODES, *bounded])
        cuts = [score.cut_at for score in scores if score and score.cut_at]
        changes = {"evaluation.max_steps": min(cuts)} if cuts else {}
        try:
            results = [evaluate(f.path, episodes, TEST_SEED, changes) for f in rivals]
        except click.ClickException as error:
            click.echo(
                f"{error.message} So luck may rank these runs: their episodes differ.", err=True
            )
            continue
        for folder, result in zip(rivals, results, strict=True):
            fresh = {"scores": {"best": Score(**result)}, "score_source": "evaluation"}
            statuses[folder] = statuses[folder].model_copy(update=fresh)
    return statuses


def _settings_of(folder: RunFolder) -> dict[str, Any]:
    """A setting that is newer than the run has its default, and one that was timed has no value."""
    starts = read_starts(folder)
    given = {name for start in starts for name in flatten(start.settings)}
    measured = {name for start in starts for name in start.measured} - given
    saved = flatten(masked(folder.settings()))
    agent = saved.get("agent.name")  # a user's own may not be importable from here
    own = agent_class(agent).Settings if agent in AGENTS else AgentSettings
    defaults = Config[own](agent=own())  # type: ignore[valid-type]
    settings = flatten(defaults.to_tables()) | saved
    for start in reversed(starts):
        for name, old in start.replaced.items():
            if not name.startswith(MAY_CHANGE):
                settings[name] = f"{shown(old)}, then {shown(settings.get(name))}"
    return settings | dict.fromkeys(measured & settings.keys(), MEASURED)


def _most_telling_first(name: str) -> tuple[bool, str]:
    return name not in ("env.id", "agent.name", "run.preset"), name


def shown(value: Any) -> str:
    text = "-" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 3]}..."


def _meeting(group: Group, text: str) -> str:
    found = [each for run in group.runs for each in run.constraints if each.constraint == text]
    if not (values := [each.value for each in found if each.value is not None]):
        return "-"
    return f"{figure(fmean(values))}, holds in {sum(each.holds for each in found)} of {len(found)}"


def describe(groups: list[Group]) -> str:
    """A column for each group, since settings can be many."""
    data = [group.to_data() for group in groups]
    constraints = dict.fromkeys(c.constraint for g in groups for r in g.runs for c in r.constraints)
    rows = [["Group", *(str(number) for number in range(1, len(data) + 1))]]
    rows += [
        [
            f"Mean return{' per step, as episodes were cut' * any(any(g['cut_at']) for g in data)}",
            *(figure(group["mean_return"]) for group in data),
        ],
        ["95% interval", *(span(group["interval"]) for group in data)],
        *([text, *(_meeting(group, text) for group in groups)] for text in constraints),
        ["Runs", *(str(len(group["runs"])) for group in data)],
        ["Env steps", *(figure(group["env_steps"], ",.0f") for group in data)],
        ["Seconds", *(figure(group["train_seconds"], ",.1f") for group in data)],
    ]
    rows += [[name, *(shown(g.settings[name]) for g in groups)] for name in groups[0].settings]
    runs = [["Run", "Group", "Seed", "State", "Return"]] + [
        [str(run.folder.path), str(number), str(run.seed), run.status.state, run.status.score()]
        for number, group in enumerate(groups, start=1)
        for run in group.runs
    ]
    return "\n".join([*aligned(rows), "", *aligned(runs)])
