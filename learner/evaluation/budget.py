"""How many episodes a run can afford to score, and how much of each."""

from collections import deque
from math import ceil, inf
from statistics import fmean, median
from typing import NamedTuple

from apex_mesh.common.episodes.statistics import Episodes, step_limit
from apex_mesh.common.protocol.status import Status
from apex_mesh.common.runs.sizing import FEWEST_EPISODES, scoring_copies
from apex_mesh.learner.job import Job

FREE_SECONDS = 2.0
"""A first evaluation of up to this cost need not wait for its share of the time."""
GENEROUS_SHARE = 0.5
"""Evaluation's share where a pass would end the run, if the training returns meet the target or the
actors have that time to spare. It also rises this far where the copies make more steps than the
learner has time for."""
FIRST_HASTE = 5
"""A run has nothing to hand over until its baseline is beaten. So its k-th try has this over k
times the usual share, which costs about two evaluations in all."""
SHORTEST_CUT, UNENDED_CUT, USUAL_CUT = 20, 1000, 10_000
"""The least that is worth scoring, and where the run's progress is scored while no episode has
ended, and at least once one has."""
FIRST_SURPRISE = 4
"""The first episodes also make their envs, so a step counts as at most this many of training's."""
LONGEST_TO_MEAN = 1.5
"""Episodes that are played side by side take as long as the longest."""
LATEST_ENDS = 10
"""The fewest training episodes that tell how long they are by now."""


class Plan(NamedTuple):
    """What each player of one evaluation plays."""

    episodes: int
    cut_at: int


class Budget:
    """Owns the fleet's time that evaluations have earned, and what is known of their cost. The
    periodic tasks call it.
    """

    def __init__(self, job: Job, train_seconds: float) -> None:
        self._config, self._settings, self._task = job.config, job.config.evaluation, job.agent.task
        self._spare, self._earned_until, self._paid = 0.0, train_seconds, 0
        self._share = self._settings.share
        self._step_seconds = self._scored_steps = self._trained_steps = self._longest_cut = 0.0
        self._ends = deque([(0, 0.0)])
        """The run's episodes and steps, at the latest reports that had new episodes."""
        self._without_resets = 0.0
        """A step's seconds in the latest episodes, if their resets are left out."""
        self._training_seconds = deque[float](maxlen=200)
        """A step's, at each report. Some are far too long, as when a limit stops the copies."""
        self.copies = scoring_copies(self._config, self._config.actor.envs)
        """Those of the whole fleet that could play at once. Before any report, one actor's."""
        self.limit = step_limit(self._settings, self._task)
        """Where even a run with time to spare cuts an episode."""

    def follow(self, status: Status) -> None:
        target, recent = self._config.stop.target_return, status.train_return
        spare = status.actors_waiting > GENEROUS_SHARE and any(
            a.has_idle_cores for a in status.fleet
        )
        promising = target is not None and (spare or (recent is not None and recent >= target))
        usual, ratio = self._config.replay.samples_per_insert, status.samples_per_insert
        surplus = 1 - ratio / usual if ratio and self._config.ratio_range[0] < usual else 0
        self._share = max(self._settings.share, min(GENEROUS_SHARE, max(promising, surplus)))
        sizes = [len(actor.exploration) for actor in status.fleet]
        self.copies = max(1, sum(scoring_copies(self._config, size) for size in sizes))
        length = self._length(status.episodes, status.env_steps / self._task.seats, sum(sizes))
        self._trained_steps = min(length, self._task.time_limit or inf)
        self.limit = step_limit(self._settings, self._task, self._trained_steps)
        speed = sum(a.steps_per_second / max(0.01, 1 - a.waiting) for a in status.fleet)
        if speed and self._paid <= 1:  # the first episodes may have ended before any report
            self._training_seconds.append(sum(sizes) / speed)
            usual = median(self._training_seconds)
            most = min(FIRST_SURPRISE * usual, max(usual, self._without_resets))
            self._step_seconds = min(self._step_seconds or inf, most) if self._paid else usual

    def _length(self, episodes: int, steps: float, copies: int) -> float:
        """Of a training episode. The latest may be far longer, once a policy learns to last."""
        if not episodes:
            return 0
        if episodes > (ends := self._ends)[-1][0]:
            ends.append((episodes, steps))
        while episodes - ends[1][0] >= max(LATEST_ENDS, copies):
            ends.popleft()
        return max(steps / episodes, (ends[-1][1] - ends[0][1]) / (episodes - ends[0][0]))

    def earn(self, train_seconds: float, tries: float = inf) -> None:
        """`tries` counts the comparisons so far, if none has unseated the baseline."""
        hastened = min(GENEROUS_SHARE, self._settings.share * FIRST_HASTE / (1 + tries))
        self._spare += max(self._share, hastened) * (train_seconds - self._earned_until)
        self._earned_until = train_seconds

    def pay(self, episodes: Episodes, of_a_policy: bool) -> None:
        seconds, steps = sum(e.seconds for e in episodes), sum(e.steps for e in episodes)
        stepping = seconds - sum(episode.reset_seconds for episode in episodes)
        cost = seconds if self._paid else stepping  # the first resets made the envs
        self._spare -= cost / self._sharing(len(episodes))
        most = inf if self._paid else FIRST_SURPRISE * self._step_seconds or inf
        self._paid += 1
        self._longest_cut = max(self._longest_cut, *(episode.steps for episode in episodes))
        if of_a_policy and steps:
            cut = (episode for episode in episodes if episode.ending == "cut")
            seconds -= sum(episode.reset_seconds for episode in cut)  # a whole one would dwarf it
            self._step_seconds, self._without_resets = min(most, seconds / steps), stepping / steps
            self._scored_steps = fmean(episode.steps for episode in episodes)
            self._scored_steps *= bool(self._trained_steps) or episodes[0].ending == "whole"

    def while_training(self, players: int, overdue: bool) -> Plan | None:
        """None while the run has not earned it, unless it is `overdue`."""
        settings, usual = self._settings, self._usual_steps
        cut_at = min(self.limit, max(USUAL_CUT, ceil(4 * usual)) if usual else UNENDED_CUT)
        plan = Plan(settings.episodes, settings.max_steps or cut_at)
        steps = players * plan.episodes * min(usual or plan.cut_at, plan.cut_at)
        earned = self._spare + FREE_SECONDS * (not self._paid)
        affordable = steps * self._step_seconds / self._sharing(plan.episodes) <= earned
        return plan if affordable or overdue or settings.share == 1 else None

    def within(self, seconds: float, players: int, episodes: int = 0) -> Plan | None:
        """With the whole fleet. Where no episode has ended, they are played as far as they get."""
        asked, episodes = episodes, episodes or self._closing_episodes
        steps = seconds / max(1e-9, self._seconds_per_step(players, episodes))
        least = min(self.limit, self._longest or SHORTEST_CUT)
        if steps < least and not asked:
            return self.within(seconds, players, self.fewest_episodes)
        return Plan(episodes, int(min(self.limit, steps))) if steps >= least else None

    def enlarged(self, plan: Plan, episodes: int, seconds: float, players: int) -> Plan:
        """With up to that many whole episodes, as far as they are known to fit."""
        while self._longest and self._step_seconds and episodes > plan.episodes:
            if more := self.within(seconds, players, episodes):
                return more
            episodes = episodes * 2 // 3
        return plan

    def uncut(self, plan: Plan) -> Plan:
        """If the episodes are sure to end, and were planned whole. A policy may outlast that."""
        return plan._replace(cut_at=self.limit) if self._longest and self._task.time_limit else plan

    @property
    def episode_seconds(self) -> float:
        """Of one whole episode, as far as its length is known."""
        return max(self._usual_steps, self._longest_cut) * self._step_seconds

    @property
    def fewest_episodes(self) -> int:
        return min(FEWEST_EPISODES, self._closing_episodes)

    @property
    def _closing_episodes(self) -> int:
        """An episode that is very long averages its own luck."""
        usual, most = self._usual_steps or self._settings.max_steps, self._settings.episodes
        if usual and usual < USUAL_CUT:
            return most
        return min(most, FEWEST_EPISODES, self.copies if self._config.env.isolate else 1)

    @property
    def _longest(self) -> float:
        usual = self._usual_steps
        margin = LONGEST_TO_MEAN if usual < USUAL_CUT else 1
        return min(margin * usual, self._task.time_limit or inf) or self._settings.max_steps or 0

    def seconds_for(self, players: int, episodes: int = 0) -> float:
        """What `within` needs for whole episodes, if their length is known."""
        steps = min(self.limit, self._longest)
        return steps * self._seconds_per_step(players, episodes or self._closing_episodes)

    @property
    def _usual_steps(self) -> float:
        """An episode's, or 0 while none has ended."""
        return max(self._trained_steps, self._scored_steps)

    def _sharing(self, episodes: int) -> float:
        """Divides the episodes' total seconds to give the fleet's. Without a worker for each copy,
        an actor is as busy however few it plays.
        """
        in_use = 1 if self._config.env.isolate else min(1, episodes / self._settings.envs)
        return self.copies * in_use

    def _seconds_per_step(self, players: int, episodes: int) -> float:
        """With a margin, as an evaluation that overruns gives no score at all."""
        rounds: float = ceil(episodes / self.copies)
        if not self._config.env.isolate:  # copies in one process take turns
            rounds = min(rounds, max(0.2, episodes / min(self.copies, self._settings.episodes)))
        return 1.25 * players * rounds * self._step_seconds
