"""Ordinary envs, stepped one after another."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from apex_mesh.common.base.constraints import Constraint
from apex_mesh.common.envs.batch import Controller, EnvBatch, Rule, Start
from apex_mesh.common.envs.gym_api import close_each, five_values
from apex_mesh.common.envs.info_totals import numbers_in
from apex_mesh.common.envs.interpreter import Interpreter
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.action_rules import Guard
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import COSTS, TaskSpec


class LoopBatch(EnvBatch):
    """Each copy's episode follows from its own seed."""

    def __init__(
        self, envs: list[Any], task: TaskSpec, make_anew: Callable[[], Any] | None = None
    ) -> None:
        super().__init__(len(envs))
        self.envs, self._task, self._make_anew = envs, task, make_anew
        self._starts: list[Start | None] = [None] * self.size
        """Of the episodes under way."""
        self._seen: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._controllers: dict[tuple[Rule, int, Any], Controller] = {}
        self._interpreters: dict[int, Interpreter] = {}
        self._declining: dict[int, bool] = {}
        self._guards: dict[int, Guard | None] = {}
        """For the rules' episodes. A policy's interpreter has its own."""
        self._constraints = list(map(Constraint.parse, task.constraints))
        self.bounded_keys = [constraint.key for constraint in self._constraints]

    def step(self, copies: Array, actions: Array, starts: dict[int, Start]) -> tuple[Array, Arrays]:
        rows, moves = self._task.blank_copies(len(copies)), self._moves(actions[copies])
        for place, copy in enumerate(copies.tolist()):
            if copy in starts or (start := self._starts[copy]) is None:
                self._starts[copy] = start = starts.get(copy, Start())
                self.notes.pop(copy, None)
                rows["first"][place] = True
                self._renew(copy)
                self._reset(rows, place, copy, start)
            elif self._step(
                rows, place, copy, start, actions[copy] if self._interprets(start) else moves[place]
            ):
                rows["last"][place], self._starts[copy] = True, None
            if start.input_range:
                self._declining[copy] = start.input_range.excludes(rows["obs"][place])
        return copies, rows

    def close(self) -> None:
        close_each(self.envs)

    def _moves(self, actions: Array) -> list[Any]:
        task = self._task
        return list(actions) if task.interpreted else task.actions.for_each_env(actions)

    def _controller(self, rule: Rule, copy: int, agent: Any = None) -> Controller:
        if (key := (rule, copy, agent)) not in self._controllers:
            self._controllers[key] = rule(self._task, self.envs[copy])
        return self._controllers[key]

    def _interprets(self, start: Start) -> bool:
        """A rule reads no rows."""
        hands_over = start.input_range is not None and self._task.baseline is not None
        return not start.rule and (self._task.interpreted or hands_over)

    def _observer(self, copy: int, start: Start) -> TaskSpec | Interpreter:
        return self._interpreters[copy] if self._interprets(start) else self._task

    def _renew(self, copy: int) -> None:
        """Also at first, so that all resets take alike. Controllers may hold on to their env."""
        if self._make_anew:
            self.envs[copy].close()
            self.envs[copy] = self._make_anew()
            self._controllers = {k: own for k, own in self._controllers.items() if k[1] != copy}
            self._interpreters.pop(copy, None)

    def _reset(self, rows: Arrays, place: int, copy: int, start: Start) -> None:
        if start.rule:
            self._controller(start.rule, copy).reset()
            self._guards[copy] = Guard(rules) if (rules := self._task.rules) else None
        elif self._interprets(start):
            if copy not in self._interpreters:
                self._interpreters[copy] = Interpreter(self._task, self.envs[copy])
            self._interpreters[copy].reset(may_decline=start.input_range is not None)
        options = {} if (level := self.levels[copy]) is None else {"options": {"level": level}}
        self._seen[copy] = observation, info = self.envs[copy].reset(seed=start.seed, **options)
        self._observer(copy, start).observe(rows, place, observation, info)
        if start.record:
            self.notes[copy].recorded = deepcopy((None, observation, info.get(MASK), {}))

    def _step(self, rows: Arrays, place: int, copy: int, start: Start, move: Any) -> bool:
        """Returns whether the episode has ended."""
        if declines := start.input_range is not None and self._declining[copy]:
            self.notes[copy].declined += 1
        if start.rule:
            move = self._controller(start.rule, copy).act(*self._seen[copy])
            if guard := self._guards[copy]:
                move = (values := self._task.values).action(guard.allow(values.of(move)))
        elif self._interprets(start):
            move = self._interpreters[copy].move(move, declines)
        taken = deepcopy(move) if start.record else None  # an env may change arrays in place
        observation, reward, terminal, timeout, info = five_values(self.envs[copy].step(move))
        rows["reward"][place], rows["terminal"][place] = reward, terminal
        rows["last"][place] = last = bool(terminal or timeout)
        self._seen[copy] = observation, info
        self._observer(copy, start).observe(rows, place, observation, info)
        before = self._constraints and self._costs_so_far(copy)
        self.note_info(copy, info, last)
        if before:
            rows[COSTS][place] = np.subtract(self._costs_so_far(copy), before)
        if start.record:
            numbers = {str(name): number for name, number in numbers_in(info)}
            self.notes[copy].recorded = taken, *deepcopy((observation, info.get(MASK))), numbers
        return last

    def _costs_so_far(self, copy: int) -> list[float]:
        return [each.cost_so_far(self.notes[copy].info_totals) for each in self._constraints]
