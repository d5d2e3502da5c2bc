"""Keeps the training copies going. One that resets, stalls or is replaced holds up no other."""

from collections.abc import Callable

import numpy as np

from apex_mesh.actor.allowance import Allowance
from apex_mesh.actor.collector import Collector
from apex_mesh.actor.pacing import Pacing
from apex_mesh.common.envs.batch import Start
from apex_mesh.common.protocol.wire import Array, rows_where
from apex_mesh.common.workers.pool import Pool


class Rollout:
    """Owns which copies are in a training episode. The acting thread calls it, and the heartbeat
    thread reads `idle`.
    """

    def __init__(
        self,
        pool: Pool,
        collector: Collector,
        allowance: Allowance,
        rng: np.random.Generator,
        paced: bool,
    ) -> None:
        self._pool, self._collector, self._allowance, self._rng = pool, collector, allowance, rng
        self.training, self._held = np.zeros((2, pool.size), bool)
        self.pacing, self._actions = Pacing(pool.size, paced), pool.task.blank_actions(pool.size)

    @property
    def idle(self) -> bool:
        """Whether the allowance has stopped every copy, and no step is still to be sent."""
        return self._allowance.refused and not (self.training.any() or self._collector.has_steps)

    def step(self, wait: float, lend: Callable[[Array, Array], list[int]]) -> int:
        """Returns how many copies got an action. `lend` may take some, given their `last` flags."""
        pool, collector = self._pool, self._collector
        copies, rows, notes, failed = pool.receive(wait)
        if not (ours := self.training[copies]).all():  # they were paused while they stalled
            copies, rows = copies[ours], rows_where(rows, ours)
        for copy, by_itself in failed.items():
            if by_itself and self.training[copy]:
                collector.penalise(copy)
            self.pause(copy)
        actions = collector.act(copies, rows, notes) if len(copies) else pool.task.blank_actions(0)
        last = rows["last"]
        if paced := not self.pacing.over or self._held.any():
            self.pacing.note(copies, last, pool.episode_steps)
            self._actions[copies], self._held[copies], ended = actions, True, copies[last]
            copies = np.flatnonzero(self._held)
            actions, last = self._actions[copies], np.isin(copies, ended)
        for copy in lend(copies, last):
            self.pause(copy)
        if paced:
            may_hold = self.training[copies] & ~last & (not self._allowance.refused)
            self._held[copies] = held = self.pacing.holds(copies, pool.episode_steps) & may_hold
            copies, actions, last = copies[~held], actions[~held], last[~held]
        if not self._allowance.unlimited:
            stays = self.training[copies]
            for copy in copies[stays][~self._allowance.permit(last[stays])].tolist():
                self.pause(copy)
        if not self.training.all():
            stays = self.training[copies]
            copies, actions = copies[stays], actions[stays]
            self._start_episodes()
        pool.send(copies, actions)
        for copy in pool.overdue if self._allowance.refused else ():
            self.pause(copy)  # its steps count now, or they would be granted a second time
        return len(copies)

    def pause(self, copy: int) -> None:
        """An episode under way is truncated, and never scored."""
        self._collector.pause(copy)
        self.training[copy] = self._held[copy] = False

    def _start_episodes(self) -> None:
        """Copies that share a process may be a vector env's, so they start again together."""
        resting = np.array([copy for copy in self._pool.copies if not self.training[copy]], int)
        if len(resting) and not (self._pool.together and self.training.any()):
            starting = resting[self._allowance.permit(np.ones(len(resting), bool))].tolist()
            if self._collector.level_sampler:
                self._collector.level_sampler.draw(starting)
            for copy in starting:
                self._pool.start(copy, Start(int(self._rng.integers(2**30))))
                self.training[copy] = True
