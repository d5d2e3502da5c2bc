"""A plant's logs in a CSV file, as the rows of episodes."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.constraints import Constraint
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.modules import find_callable
from apex_mesh.common.base.settings import LogSettings
from apex_mesh.common.base.sheets import Sheet
from apex_mesh.common.base.timestamps import counts_seconds, gaps_in, read_times, usual_step
from apex_mesh.common.envs.failures import own_traceback
from apex_mesh.common.protocol.wire import Array, Arrays, rows_where
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.numbered_actions import NumberedActions
from apex_mesh.common.spaces.structure import choice_counts, leaves_of
from apex_mesh.common.spaces.task import COSTS, TaskSpec

log = logging.getLogger(__name__)
Column = Callable[[str], Array]
OVERSHOOT = 0.01
"""An action that exceeds its bounds by up to this share of its range counts as the bound."""


def read_log(path: str, settings: LogSettings, task: TaskSpec) -> Arrays:
    """Each row holds an observation, the action that was taken on it, and that step's reward."""
    _refuse_unusable(settings, task)
    observed, acted = (_columns_for(kind, settings, task) for kind in ("observation", "action"))
    constraints, reward = list(map(Constraint.parse, task.constraints)), settings.reward or ""
    optional = (
        settings.episode,
        settings.time,
        settings.terminated,
        reward.lstrip("-") * (":" not in reward),
    )
    sheet = Sheet(path, [*observed, *acted, *filter(None, optional), *(c.key for c in constraints)])
    column = cache(sheet.numbers)
    needed = [*observed, *acted, *(c.key for c in constraints), *filter(None, optional[2:])]
    is_given = np.isfinite([column(name) for name in needed])
    if not (has_any := is_given.any(1)).all():
        raise ConfigError(f"The column {needed[has_any.argmin()]!r} of {path} holds no number.")
    complete = np.asarray(is_given.all(0))
    own = {
        "obs": np.hstack(list(_flattened(task.observation_space, observed, sheet, column))),
        "values": _action_values(task, acted, sheet, column),
        "reward": _rewards(reward, sheet, column, complete),
        "terminal": column(settings.terminated) > 0
        if settings.terminated
        else np.zeros_like(complete),
        COSTS: np.reshape([column(c.key) for c in constraints], (-1, len(complete))).T,
    }
    complete &= np.isfinite(own["reward"])
    order, follows, gaps = _order(sheet, settings, task, complete)
    own, complete = rows_where(own, order), complete[order]
    follows &= complete[1:] & complete[:-1] & ~own["terminal"][:-1]
    steps = np.flatnonzero(np.append(follows, False) | (own["terminal"] & complete))
    if not len(steps):
        raise ConfigError(f"{path} holds no two whole rows that follow each other.")
    counts = f"{len(order):,}", f"{(~complete).sum():,}", f"{gaps:,}"
    log.info("Of the %s rows of the log, %s lack a value, and %s follow a gap in time.", *counts)
    return _rows(task, own, steps, np.append(follows, False), constraints)


def _refuse_unusable(settings: LogSettings, task: TaskSpec) -> None:
    if not (settings.reward and (settings.episode or settings.time)):
        raise ConfigError(
            "A CSV file needs [logs], with the column or the module:function for its reward, and "
            "a column for its time or its episode."
        )
    if task.kind != "vector" or task.agents or task.actions.kind == "team":
        raise ConfigError("A CSV file cannot hold the images or the teams of this env.")
    if task.rules and task.rules.shown.size:
        raise ConfigError("The steps of a log do not keep actions.hold or actions.min_dwell.")


def _columns_for(kind: Any, settings: LogSettings, task: TaskSpec) -> list[str]:
    """Unless they are set, they have the env's own names."""
    names, given = task.names(kind), getattr(settings, f"{kind}s")
    if given and len(given) != len(names):
        raise ConfigError(
            f"logs.{kind}s names {len(given)} columns, and the env's {kind} has {len(names)} "
            f"numbers: {', '.join(names):.200}."
        )
    return list(given or names)


def _flattened(
    space: Space[Any], names: list[str], sheet: Sheet, column: Column
) -> Iterator[Array]:
    remaining = iter(names)
    for _, leaf in leaves_of(space):
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            for start, count in zip(np.ravel(leaf.start), choice_counts(leaf), strict=True):
                choices = _within(next(remaining), start, start + count - 1, True, sheet, column)
                yield choices[:, None] == start + np.arange(count)
        else:
            yield np.transpose(
                [column(next(remaining)) for _ in range(np.prod(leaf.shape, dtype=int))]
            )


def _action_values(task: TaskSpec, names: list[str], sheet: Sheet, column: Column) -> Array:
    """[rows, entries], as `ActionValues`."""
    values, ranges = task.values, (leaf.entries for leaf in task.values.layout.leaves)
    places = [place for own in ranges for place in range(own.start, own.stop)]
    low, high = values.low + values.offset, values.high + values.offset
    own = {
        n: _within(name, low[n], high[n], values.whole[n], sheet, column)
        for n, name in zip(places, names, strict=True)
    }
    return np.asarray(np.transpose([own[n] for n in sorted(own)]) - values.offset)


def _within(name: str, low: float, high: float, whole: bool, sheet: Sheet, column: Column) -> Array:
    """A column in other units, such as percent, would otherwise pass for one at its bound."""
    held = np.clip(given := column(name), low, high)
    wrong = abs(held.round() - given) > 0 if whole else abs(held - given) > OVERSHOOT * (high - low)
    if wrong.any():
        kind = "a whole number" if whole else "a number"
        raise sheet.fault(name, int(wrong.argmax()), f"is not {kind} from {low:g} to {high:g}")
    return held


class _Row(Mapping[str, float]):
    """What a reward function gets. A column is read when it is first asked for."""

    def __init__(self, sheet: Sheet, column: Column) -> None:
        self._sheet, self._column, self._lists = sheet, column, dict[str, list[float]]()
        self.number = 0

    def __getitem__(self, name: str) -> float:
        if name not in self._lists:
            if name not in self._sheet:
                raise KeyError(name)
            self._lists[name] = self._column(name).tolist()
        return self._lists[name][self.number]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sheet.names)

    def __len__(self) -> int:
        return len(self._sheet.names)


def _rewards(name: str, sheet: Sheet, column: Column, complete: Array) -> Array:
    if name.lstrip("-") in sheet:
        return -column(name[1:]) if name.startswith("-") else column(name)
    function, row = find_callable(name, "reward"), _Row(sheet, column)
    rewards = np.full(len(complete), np.nan)
    try:
        for row.number in np.flatnonzero(complete).tolist():
            rewards[row.number] = function(row)
    except ConfigError:
        raise
    except Exception as error:
        place = f"line {sheet.lines[row.number]} of {sheet.path}"
        raise ConfigError(f"{name} failed on {place}.\n{own_traceback(error)}") from None
    return rewards


def _order(
    sheet: Sheet, settings: LogSettings, task: TaskSpec, complete: Array
) -> tuple[Array, Array, int]:
    """The rows' numbers as time runs, whether each next one follows, and the gaps in time."""
    order, follows, gaps = np.arange(len(complete)), np.ones(len(complete) - 1, bool), 0
    if settings.episode:
        labels = np.array(sheet.texts(settings.episode))
        complete &= labels != ""
        follows = labels[1:] == labels[:-1]
    if name := settings.time:
        complete &= np.isfinite(times := read_times(sheet, name))
        if not (step := usual_step(times)):
            raise sheet.fault(name, 0, "is followed by mostly equal times. Save them with seconds")
        if (
            task.step_seconds
            and counts_seconds(sheet, name, times)
            and not 0.9 < abs(step) / task.step_seconds < 1.1
        ):
            steps = f"{abs(step):g} s apart, and the env's steps are {task.step_seconds:g} s"
            raise ConfigError(f"The rows of {sheet.path} are {steps}. Export them at that rate.")
        gaps = int((follows & gaps_in(times) & np.isfinite(np.diff(times))).sum())
        follows &= ~gaps_in(times)
        if step < 0:
            order, follows = order[::-1], follows[::-1]
    return order, follows, gaps


def _rows(
    task: TaskSpec, own: Arrays, steps: Array, goes_on: Array, constraints: list[Constraint]
) -> Arrays:
    """`steps` are the log's rows whose actions count. Each episode gets one more, for its end.

    A policy that corrects a controller takes the logged actions for that controller's.
    """
    ends = np.flatnonzero(np.append(np.diff(steps) > 1, True) | ~goes_on[steps])
    places = np.insert(steps, ends + 1, steps[ends] + goes_on[steps[ends]])
    rows = {name: column.zeros(len(places)) for name, column in task.row_columns.items()}
    rows["last"][ends + 1 + np.arange(len(ends))] = True
    rows["first"] = np.roll(last := rows["last"], 1)
    later, before, values = ~rows["first"], np.roll(places, 1), own["values"][places]
    rows["reward"][later], rows["terminal"] = (
        own["reward"][before[later]],
        last & own["terminal"][before],
    )
    layout, count = task.values.layout, task.values.continuous
    features = np.hstack([values[:, :count], values[:, count + layout.part_of] == _choices(task)])
    shown = [features] * task.shows_baseline + [
        np.roll(features, 1, 0) * later[:, None]
    ] * task.shows_action
    rows["obs"][:] = np.hstack([own["obs"][places], *shown]).reshape(rows["obs"].shape)
    rows["action"][:] = _row_actions(task, values)
    if MASK in rows:
        rows[MASK][:] = True
    if constraints:
        rows[COSTS][later] = _costs(own[COSTS][before], rows["first"], constraints)[later]
    return rows


def _choices(task: TaskSpec) -> Array:
    layout = task.values.layout
    return np.asarray(np.arange(len(layout.part_of)) - layout.starts[layout.part_of])


def _row_actions(task: TaskSpec, values: Array) -> Array:
    """In a correction, choice 0 follows the baseline and an entry of 0 adds nothing."""
    own, values = task.values, values * (not task.correction)
    if isinstance(task.actions, NumberedActions):
        return np.asarray(np.ravel_multi_index((*values.T.astype(int),), own.layout.sizes))
    width = own.high - own.low + own.whole
    entries = 2 * (values - own.low + own.whole / 2) / np.where(width > 0, width, 1) - 1
    entries[:, : own.continuous] *= not task.correction
    return np.asarray(entries.clip(-1, 1))


def _costs(numbers: Array, first: Array, constraints: list[Constraint]) -> Array:
    """What `Constraint.cost_so_far` grows by, from the numbers of the step into each row."""
    numbers = np.where(first[:, None], 0, numbers)
    costs = (
        own.sign
        * {"sum": now, "mean": now - own.bound, "last": now - np.roll(now, 1)}[own.statistic]
        for own, now in zip(constraints, numbers.T, strict=True)
    )
    return np.transpose(list(costs))
