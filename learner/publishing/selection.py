"""Decides which weights are the run's saved policy.

While evaluations keep up with training, it is the one that scored best. A slow env's evaluations
fall behind, and later weights are usually better. So there the newest are saved, unless the
evaluations or the training returns have clearly fallen from their best.
"""

from collections import deque
from collections.abc import Collection
from math import hypot, inf
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from apex_mesh.common.protocol.messages import Weights
from apex_mesh.common.protocol.status import ScoreSource
from apex_mesh.common.protocol.wire import Arrays
from apex_mesh.common.runs.folder import SavedPolicy, write_atomically
from apex_mesh.learner.job import Job

OUTDATED = 1.1
"""Evaluations have fallen behind once the run has this many times the steps of the latest."""
FEWEST_RETURNS = 8
"""Training returns are judged in groups of this many, or of `evaluation.episodes` if more."""


class Estimate(NamedTuple):
    """A mean return, and its standard error."""

    mean: float
    error: float

    @classmethod
    def of(cls, returns: Collection[float]) -> Self:
        values = np.array(returns)
        spread = values.std(ddof=1) if len(values) > 1 else 0
        return cls(fmean(returns), float(spread / len(values) ** 0.5))


class Candidate(NamedTuple):
    """Weights that could be saved, and what is known of them."""

    updates: int
    state_dict: Arrays
    score: Estimate | None
    source: ScoreSource

    @property
    def mean_return(self) -> float:
        return self.score.mean if self.score else -inf

    def beats(self, latest: Estimate | None) -> bool:
        """Whether its score is higher by two standard errors, or the only one."""
        if not (self.score and latest):
            return self.score is not None
        return self.score.mean - latest.mean > 2 * hypot(self.score.error, latest.error)


class Selection:
    """Owns best.policy, and the best weights by each kind of score. The periodic tasks call it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._best: dict[ScoreSource, Candidate] = {}
        self._latest_evaluation: Estimate | None = None
        self._evaluated_steps = 0
        self._group_size = max(FEWEST_RETURNS, job.config.evaluation.episodes)
        self._returns: deque[float] = deque(maxlen=self._group_size)
        # Under a curriculum, training returns come from easier levels and fall at each new one.
        self._comparable = not (job.agent.task.levels and job.config.curriculum.enabled)
        self._group: tuple[Weights, int] | None = None
        """The weights when the first episode of this group ended, and how many have since."""
        self.saved: Candidate | None = None
        if job.folder.best.exists():
            old = job.folder.best_policy()
            score = None if old.mean_return is None else Estimate(old.mean_return, 0)
            self.saved = Candidate(old.updates, old.state_dict, score, old.score_source)
            if score and (self._comparable or old.score_source == "evaluation"):
                self._best[old.score_source] = self.saved

    @property
    def promising(self) -> bool:
        """Whether the recent training returns meet the target."""
        target = self._job.config.stop.target_return
        known = self._comparable and len(self._returns) > 0
        return known and target is not None and fmean(self._returns) >= target

    @property
    def reached_target(self) -> bool:
        target, best = self._job.config.stop.target_return, self._best.get("evaluation")
        return target is not None and best is not None and best.mean_return >= target

    def note_evaluation(self, weights: Weights, returns: list[float]) -> None:
        self._latest_evaluation, self._evaluated_steps = Estimate.of(returns), weights.env_steps
        self._note(weights, self._latest_evaluation, "evaluation")

    def note_training(self, newest: Weights, returns: list[float]) -> None:
        """`returns` are those of the least exploring envs since the last call."""
        self._returns.extend(returns)
        if "evaluation" in self._best and not self._job.config.env.isolate:
            return  # there evaluations alone decide
        weights, count = self._group or (newest, 0)
        self._group = weights, count + len(returns)
        if self._comparable and count + len(returns) >= self._group_size:
            self._note(weights, Estimate.of(self._returns), "training")
            self._group = None

    def save(self, newest: Weights, other_returns: Collection[float] = ()) -> None:
        """`other_returns` score the newest weights if no env that explores little has any."""
        if (chosen := self._choose(newest, other_returns)) is self.saved:
            return
        policy = SavedPolicy(
            config=self._job.config.to_tables(),
            task=self._job.agent.task.to_data(),
            updates=chosen.updates,
            mean_return=chosen.score and chosen.score.mean,
            score_source=chosen.source,
            state_dict=chosen.state_dict,
        )
        write_atomically(self._job.folder.best, policy.encode())
        self.saved = chosen

    def _choose(self, newest: Weights, other_returns: Collection[float]) -> Candidate:
        evaluated, trained = self._best.get("evaluation"), self._best.get("training")
        if evaluated and (self.reached_target or not self._job.config.env.isolate):
            return evaluated
        if evaluated and newest.env_steps <= OUTDATED * self._evaluated_steps:
            return trained if trained and trained.beats(evaluated.score) else evaluated
        returns = self._returns or other_returns
        now = Estimate.of(returns) if returns else None
        if (trained and trained.beats(now)) or self._evaluations_have_fallen(now):
            return max(self._best.values(), key=lambda candidate: candidate.mean_return)
        return Candidate(newest.updates, newest.state_dict, now, "training")

    def _evaluations_have_fallen(self, training: Estimate | None) -> bool:
        if (best := self._best.get("evaluation")) is None:
            return False
        if self._latest_evaluation is None:  # a resume: a whole group must stand in for one
            return len(self._returns) < self._group_size or best.beats(training)
        recovered = training is not None and training.mean >= best.mean_return
        return best.beats(self._latest_evaluation) and not recovered

    def _note(self, weights: Weights, score: Estimate, source: ScoreSource) -> None:
        if source not in self._best or score.mean >= self._best[source].mean_return:
            self._best[source] = Candidate(weights.updates, weights.state_dict, score, source)
