"""Decides which weights are the run's saved policy.

While evaluations keep up with training, it is the one that scored best. A slow env's evaluations
fall behind, and later weights are usually better. So there the newest are saved, unless the
evaluations or the training returns have clearly fallen from their best.
"""

from collections import deque
from collections.abc import Collection
from statistics import fmean

from apex_mesh.common.base.estimates import Estimate
from apex_mesh.common.base.settings import EvaluationSettings
from apex_mesh.common.protocol.messages import Weights
from apex_mesh.learner.job import Job
from apex_mesh.learner.publishing.candidates import Candidate, Ranking, Report

OUTDATED = 1.1
"""Evaluations have fallen behind once the run has this many times the steps of the latest."""
FEWEST_RETURNS = 8
"""Training returns are judged in groups of this many, or of `evaluation.episodes` if more."""
SCORING = {"episodes", "max_steps", "seed", "kwargs"}
"""The evaluation's settings that a score depends on."""


class Selection:
    """Owns best.policy, and the best weights by each kind of score. The periodic tasks call it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._best: dict[Ranking, Candidate] = {}
        self._latest_evaluation: Estimate | None = None
        self._evaluated_steps = 0
        self._group_size = max(FEWEST_RETURNS, job.config.evaluation.episodes)
        self._returns: deque[float] = deque(maxlen=self._group_size)
        self._other_returns: Collection[float] = ()
        # Training returns say little of held-out cases, and fall at each level of a curriculum.
        curriculum = job.agent.task.levels and job.config.curriculum.enabled
        self._comparable = not (curriculum or job.config.evaluation.kwargs)
        self._group: tuple[Weights, int] | None = None
        """The weights when the first episode of this group ended, and how many have since."""
        self.saved: Candidate | None = None
        self.frozen = False
        """Whether the saved weights stay as they are: their score is due."""
        if job.folder.best.exists():
            self._take_up_saved()

    def _take_up_saved(self) -> None:
        old, now = self._job.folder.best_policy(), self._job.config.evaluation
        self.saved = saved = Candidate.of_saved(old)
        before = EvaluationSettings(**old.config["evaluation"])
        if saved.score and before.model_dump(include=SCORING) != now.model_dump(include=SCORING):
            self.saved = saved._replace(score=None, report=Report(None, "selection"))
            self.frozen = True
        elif saved.score and (self._comparable or saved.ranked_by == "evaluation"):
            self._best[saved.ranked_by] = saved

    @property
    def promising(self) -> bool:
        """Whether the recent training returns meet the target."""
        target = self._job.config.stop.target_return
        known = self._comparable and len(self._returns) > 0
        return known and target is not None and fmean(self._returns) >= target

    @property
    def contender(self) -> Candidate | None:
        """The best by evaluation, if its score meets the target."""
        target, best = self._job.config.stop.target_return, self._best.get("evaluation")
        return best if best and target is not None and best.mean_return >= target else None

    @property
    def reached_target(self) -> bool:
        return (contender := self.contender) is not None and contender.report.confirmed

    def note_evaluation(self, weights: Weights, returns: list[float]) -> bool:
        """Returns whether they are the best so far."""
        self._latest_evaluation, self._evaluated_steps = Estimate.of(returns), weights.env_steps
        self.frozen = False
        return self._note(weights, self._latest_evaluation, "evaluation")

    def note_confirmation(self, contender: Candidate, returns: list[float], passed: bool) -> None:
        """These episodes are more and fresher than those that ranked it, so they take over."""
        report = Report.of_fresh(returns, True) if passed else Report(fmean(returns), "selection")
        self._best["evaluation"] = contender._replace(score=Estimate.of(returns), report=report)

    def note_test(self, candidate: Candidate, returns: list[float]) -> None:
        """Its rank stays. Were these episodes to decide anything, they too would flatter."""
        tested = candidate._replace(report=Report.of_fresh(returns))
        if self._best.get(candidate.ranked_by) is candidate:
            self._best[candidate.ranked_by] = tested
        if self.saved is candidate:
            self._write(tested)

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

    def save(self, newest: Weights, other_returns: Collection[float] = ()) -> Candidate:
        """`other_returns` score the newest weights if no env that explores little has any."""
        chosen = self.saved if self.frozen and self.saved else self._choose(newest, other_returns)
        if chosen is not self.saved:
            self._write(chosen)
        return chosen

    def _write(self, candidate: Candidate) -> None:
        candidate.write(self._job, self._job.folder.best)
        self.saved = candidate

    def _choose(self, newest: Weights, other_returns: Collection[float]) -> Candidate:
        evaluated, trained = self._best.get("evaluation"), self._best.get("training")
        if evaluated and (self.reached_target or not self._job.config.env.isolate):
            return evaluated
        if evaluated and newest.env_steps <= OUTDATED * self._evaluated_steps:
            return trained if trained and trained.beats(evaluated.score) else evaluated
        self._other_returns = other_returns or self._other_returns
        returns = self._returns or self._other_returns
        now = Estimate.of(returns) if returns else None
        if (trained and trained.beats(now)) or self._evaluations_have_fallen(now):
            return max(self._best.values(), key=lambda candidate: candidate.mean_return)
        report = Report(now.mean if now else None, "training")
        return Candidate(newest.updates, newest.state_dict, now, "training", report)

    def _evaluations_have_fallen(self, training: Estimate | None) -> bool:
        if (best := self._best.get("evaluation")) is None:
            return False
        if self._latest_evaluation is None:  # a resume: a whole group must stand in for one
            unknown = not self._comparable or len(self._returns) < self._group_size
            return unknown or best.beats(training)
        recovered = self._comparable and training is not None and training.mean >= best.mean_return
        return best.beats(self._latest_evaluation) and not recovered

    def _note(self, weights: Weights, score: Estimate, by: Ranking) -> bool:
        if won := by not in self._best or score.mean >= self._best[by].mean_return:
            report = Report(score.mean, "selection")
            self._best[by] = Candidate(weights.updates, weights.state_dict, score, by, report)
        return won
