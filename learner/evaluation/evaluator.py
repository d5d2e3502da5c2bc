"""Has the actors play what the selection asks for, and keeps the saved policy up to date."""

import logging
import time
from collections.abc import Callable, Iterable
from math import inf

from apex_mesh.common.base.process import Timer
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.evaluation import JOB_KEYS, collect_episodes
from apex_mesh.common.protocol.messages import Episode, EvaluationJob, Weights
from apex_mesh.common.protocol.status import Counters, Status
from apex_mesh.common.protocol.wire import BadMessage
from apex_mesh.learner.evaluation.averaging import WeightAverage
from apex_mesh.learner.evaluation.budget import Budget
from apex_mesh.learner.evaluation.policies import PolicyFiles
from apex_mesh.learner.evaluation.selection import Evaluation, Result, Selection
from apex_mesh.learner.job import Job
from apex_mesh.learner.lease import Lease, Values

log = logging.getLogger(__name__)
STALE_SECONDS, STALE_SHARE = 2.0, 0.1
"""While scores rise, scored weights give way to newer ones once the run has grown by both."""


class Evaluator:
    """Owns the weights' average, the open job and the saved policy. The periodic tasks call it."""

    def __init__(
        self,
        job: Job,
        broker: Broker,
        lease: Lease,
        counters: Counters,
        average: Weights,
        training_returns: Iterable[float],
    ) -> None:
        self._settings = settings = job.config.evaluation
        self._agent, self._broker, self._lease, self._counters = job.agent, broker, lease, counters
        self.average = WeightAverage(settings.average, average, settings.average_share)
        self.budget, self._files = Budget(job, counters.train_seconds), PolicyFiles(job)
        incumbent = self._files.read_incumbent(average)
        task = job.agent.task  # a controller that a resume has added is only scored
        has_baseline = task.baseline is not None and task.controller == job.config.run.controller
        self.selection = Selection(
            job.config, counters, self.budget, incumbent, has_baseline, training_returns
        )
        self.saved: Result | None = None
        """What best.policy holds. It has no `best` score once it has moved on from the scored."""
        self._evaluation: Evaluation[None] | None = None
        self.open_job: EvaluationJob | None = None
        self._polls, self._jobs, self._latest = Timer(0.005), 0, self.selection.result
        self._next_update = counters.updates + settings.every
        self._began = self._next_save = 0.0
        self._concluded, self._resumed = False, incumbent is not None
        self._status: Status | None = None

    @property
    def owes_a_score(self) -> bool:
        """A resumed run's incumbent has none until it has played again."""
        return (
            self.selection.incumbent is not None and self.selection.result is None and self._resumed
        )

    def step(self, status: Status | None) -> bool:
        """Returns whether an evaluation has ended. `status` is the latest report."""
        selection, newest = self.selection, self.average.weights
        if status and status is not self._status:
            self.budget.follow(status)
        self._status = status
        seconds = self._counters.train_seconds
        self.budget.earn(seconds, selection.comparisons if selection.unbeaten else inf)
        if self._counters.updates and seconds > self._next_save:
            self._save_best()
        if self._evaluation:
            return self._collect()
        due = self.owes_a_score or newest.updates >= self._next_update
        due = due and not selection.reached_target
        if due and (plan := self.budget.while_training(selection.players(), self.owes_a_score)):
            self._next_update = newest.updates + self._settings.every
            self._begin(selection.compare(lambda: self.average.weights, plan))
        return False

    def closing_needs(self) -> tuple[float, float]:
        """The seconds to score the saved policy: as usual, and with the fewest episodes."""
        budget, players = self.budget, self.selection.players(compared=self.selection.holds)
        return budget.seconds_for(players), budget.seconds_for(players, budget.fewest_episodes)

    def conclude(
        self, status: Status, seconds: float, overtime: float, wait: Callable[[], bool]
    ) -> None:
        """Score what the run leaves behind, within `seconds`. `wait` says whether to go on."""
        deadline = time.monotonic() + seconds
        spare = max(1, self._settings.share * status.train_seconds / 2)

        def left() -> float:
            return deadline - time.monotonic()

        self.budget.follow(status)
        self._lease.write({"closing": "1"})
        self._concluded = True
        self._begin(self.selection.conclude(self.average.weights, left, spare, overtime))
        while self._evaluation and left() + overtime > 0 and wait():
            self._collect()

    def save(self, at_the_end: bool = False) -> None:
        """Write both policies."""
        outdated = (
            at_the_end and self._concluded and self.saved and "final" not in self.saved.scores
        )
        if outdated or not (self.saved and "best" in self.saved.scores):
            self._save_best()
        self._files.write_final(self.average.weights, self.saved and self.saved.scores.get("final"))

    def _save_best(self, fresh_until: float = 0) -> None:
        """The scored weights while they are fresh or hold, and otherwise the newest."""
        seconds, newest, selection = (
            self._counters.train_seconds,
            self.average.weights,
            self.selection,
        )
        self._next_save = max(fresh_until, seconds + min(max(1, seconds / 50), 60))
        result, incumbent = selection.result, selection.incumbent
        scored = result and result.weights and result.weights.updates == newest.updates
        if not (selection.holds or scored or seconds < fresh_until):
            scores = {n: s for n, s in result.scores.items() if n != "best"} if result else {}
            self.saved = Result(newest, "training", scores)
            self._files.write_best(newest, incumbent, None, "training")
        elif result and result is not self.saved:
            self.saved, best = result, result.scores["best"]
            if result.weights:
                self._files.write_best(result.weights, incumbent, best, result.source)
            else:
                self._files.write_baseline(newest, best, result.source)
        elif selection.unbeaten and not result:
            self._files.write_baseline(newest, None, "training")

    def _begin(self, evaluation: Evaluation[None]) -> None:
        self._evaluation, self._began = evaluation, self._counters.train_seconds
        self._advance(None)

    def _collect(self) -> bool:
        if not (self.open_job and self._polls.due()):
            return False
        try:
            episodes = collect_episodes(self._broker, self.open_job)
        except BadMessage as error:
            log.warning("Refused an evaluation's episodes: %s.", error)
            self._open(None)
            return False
        if episodes:
            self.budget.pay(episodes, of_a_policy=not self.open_job.controller)
            self._advance(episodes)
        return self._evaluation is None

    def _advance(self, episodes: list[Episode] | None) -> None:
        assert self._evaluation
        try:
            weights, seeds, cut_at, urgent = self._evaluation.send(episodes)  # type: ignore[arg-type]
        except StopIteration:
            self._open(None)
        else:
            self._jobs += 1
            own: dict[str, object] = {
                "version": f"{self._lease.id}-{self._jobs}",
                "controller": weights is None,
            }
            own |= {"seed": seeds.start, "episodes": len(seeds), "cut_at": cut_at, "urgent": urgent}
            own["input_range"] = self._agent.range_data if self._agent.task.baseline else {}
            self._open(EvaluationJob.model_validate(dict(weights or self.average.weights) | own))
        if self.selection.result is not self._latest:
            self._latest = self.selection.result
            self._save_best(self._began + max(STALE_SECONDS, STALE_SHARE * self._began))

    def _open(self, job: EvaluationJob | None) -> None:
        """It replaces the one that is open. None ends the evaluation."""
        self.open_job, self._evaluation = job, self._evaluation if job else None
        values: Values = dict.fromkeys(JOB_KEYS, "")
        if job:
            values |= {"evaluation": job.encode(), "evaluation:version": job.version}
        self._lease.write(values)
