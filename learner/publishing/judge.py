"""Decides what each evaluation is for, and hands its score to whatever waited for it.

An evaluation either ranks the newest weights, confirms a target, scores the user's controller, or
tests weights that were chosen already. Only a test or a confirmation is free of the choice's luck.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial

from apex_mesh.common.protocol.messages import Score, Weights
from apex_mesh.common.protocol.status import Status
from apex_mesh.learner.job import Job
from apex_mesh.learner.publishing.candidates import Candidate, Report
from apex_mesh.learner.publishing.confirmation import rounds_at_once, verdict
from apex_mesh.learner.publishing.evaluations import Evaluations
from apex_mesh.learner.publishing.selection import Selection

SETTLED_AFTER = 2
"""Saved weights are worth a test once they have outlasted this many rankings."""


class Judge:
    """Owns the purpose of the open evaluation, and the last scores. The periodic tasks call it."""

    def __init__(
        self, job: Job, evaluations: Evaluations, selection: Selection, updates: int
    ) -> None:
        self._config, self._evaluations, self._selection = job.config, evaluations, selection
        self._next_ranking = updates + job.config.evaluation.every
        self._take: Callable[[Score], None] = self._take_controller
        self._confirming: list[float] = []
        self._outlasted = 0
        self.latest: Score | None = None
        """The newest ranking's."""
        self.controller: Score | None = None
        self.final = Report(None, "evaluation")

    def step(self, newest: Weights, status: Status | None) -> bool:
        """Returns whether a score has come in. `status` is the latest report."""
        evaluations, selection, saved = self._evaluations, self._selection, self._selection.saved
        evaluations.earn(newest.env_steps, selection.promising)
        if evaluations.open_version:
            return self._collect()
        if owed := self._owed(newest):
            owed()
        elif selection.reached_target:
            pass
        elif contender := selection.contender:
            self._confirm(contender, newest, len(status.fleet) if status else 1)
        elif newest.updates >= self._next_ranking and evaluations.is_affordable(status):
            if saved and saved.report.source == "selection" and self._outlasted >= SETTLED_AFTER:
                self._test(saved, newest)
            else:
                self._rank(newest)
        return False

    def close(
        self, final: Weights, status: Status, seconds: float, wait: Callable[[], bool]
    ) -> None:
        """Score what the run leaves behind, within `seconds`. `wait` says whether to go on."""
        evaluations, deadline = self._evaluations, time.monotonic() + seconds
        for start in self._closing(final):
            if time.monotonic() + evaluations.expected_seconds(status) > deadline:
                break
            start()
            while evaluations.open_version and time.monotonic() < deadline and wait():
                self._collect()
            if evaluations.open_version:
                break

    def _closing(self, final: Weights) -> Iterator[Callable[[], None]]:
        """The last evaluations, most needed first. Each is over before the next is asked for."""
        selection = self._selection
        for _ in "controller", "old best":
            if owed := self._owed(final):
                yield owed
        # A slow env's few episodes would rank worse than the rule that later weights are better.
        if not (self._config.env.isolate or selection.reached_target):
            yield partial(self._rank, final, is_final=True)
        saved, selection.frozen = selection.save(final), True
        if saved.report.source != "evaluation":
            yield partial(self._test, saved, final)
        if saved.has_weights_of(final):
            self.final = (selection.saved or saved).report
        elif self.final.mean is None:
            yield partial(self._open, self._take_final, final, True)

    def _owed(self, newest: Weights) -> Callable[[], None] | None:
        """What a start asks for: the controller's score, and the old best's under new settings."""
        if self._config.run.controller and self.controller is None:
            return partial(self._open, self._take_controller, newest, controller=True)
        if self._selection.frozen and (saved := self._selection.saved):
            return partial(self._rank, _of(saved, newest))
        return None

    def _rank(self, weights: Weights, is_final: bool = False) -> None:
        def take(score: Score) -> None:
            self.latest = score
            self._next_ranking = weights.updates + self._config.evaluation.every
            won = self._selection.note_evaluation(weights, score.returns)
            self._outlasted = 0 if won else self._outlasted + 1
            if is_final:
                self._take_final(score)

        self._open(take, weights)

    def _test(self, candidate: Candidate, newest: Weights) -> None:
        def take(score: Score) -> None:
            self._selection.note_test(candidate, score.returns)

        self._open(take, _of(candidate, newest), fresh=True)

    def _confirm(self, contender: Candidate, newest: Weights, actors: int) -> None:
        config, returns = self._config, self._confirming
        episodes, slow = config.evaluation.episodes, bool(config.env.isolate)

        def take(score: Score) -> None:
            returns.extend(score.returns)
            assert config.stop.target_return is not None
            if (passed := verdict(returns, config.stop.target_return, episodes, slow)) is not None:
                self._selection.note_confirmation(contender, returns, passed)
                self._confirming = []

        rounds = rounds_at_once(len(returns), episodes, slow, actors)
        self._open(take, _of(contender, newest), fresh=True, rounds=rounds)

    def _take_controller(self, score: Score) -> None:
        self.controller = score

    def _take_final(self, score: Score) -> None:
        self.final = Report.of_fresh(score.returns)

    def _open(
        self,
        take: Callable[[Score], None],
        weights: Weights,
        fresh: bool = False,
        controller: bool = False,
        rounds: int = 1,
    ) -> None:
        self._take = take
        self._evaluations.open(weights, fresh, controller, rounds)

    def _collect(self) -> bool:
        if score := self._evaluations.collect():
            self._take(score)
        return score is not None


def _of(candidate: Candidate, newest: Weights) -> Weights:
    own = {"updates": candidate.updates, "state_dict": candidate.state_dict}
    return newest.model_copy(update=own)
