"""Weights that could be saved as a policy, with what is known of them."""

from collections.abc import Collection
from math import hypot, inf
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, Self

import numpy as np

from apex_mesh.common.base.estimates import Estimate, confidence_interval
from apex_mesh.common.protocol.messages import Weights
from apex_mesh.common.protocol.status import ScoreSource
from apex_mesh.common.protocol.wire import Arrays
from apex_mesh.common.runs.folder import SavedPolicy, write_atomically
from apex_mesh.learner.job import Job

Ranking = Literal["evaluation", "training"]


class Report(NamedTuple):
    """The score that users are shown."""

    mean: float | None
    source: ScoreSource
    interval: list[float] | None = None
    confirmed: bool = False

    @classmethod
    def of_fresh(cls, returns: Collection[float], confirmed: bool = False) -> Self:
        return cls(fmean(returns), "evaluation", confidence_interval(returns), confirmed)


class Candidate(NamedTuple):
    """The best of many scores is partly luck, so the one that ranks it is not the one reported."""

    updates: int
    state_dict: Arrays
    score: Estimate | None
    ranked_by: Ranking
    report: Report

    @property
    def mean_return(self) -> float:
        return self.score.mean if self.score else -inf

    def has_weights_of(self, weights: Weights) -> bool:
        theirs = weights.state_dict
        return all(np.array_equal(array, theirs[name]) for name, array in self.state_dict.items())

    def beats(self, latest: Estimate | None) -> bool:
        """Whether its score is higher by two standard errors, or the only one."""
        if not (self.score and latest):
            return self.score is not None
        return self.score.mean - latest.mean > 2 * hypot(self.score.error, latest.error)

    @classmethod
    def of_saved(cls, old: SavedPolicy) -> Self:
        rank = old.mean_return if old.rank_return is None else old.rank_return
        report = Report(old.mean_return, old.score_source, old.interval, old.confirmed)
        score = None if rank is None else Estimate(rank, 0)
        return cls(old.updates, old.state_dict, score, old.ranked_by, report)

    def write(self, job: Job, path: Path) -> None:
        policy = SavedPolicy(
            config=job.config.to_tables(),
            task=job.agent.task.to_data(),
            updates=self.updates,
            mean_return=self.report.mean,
            score_source=self.report.source,
            interval=self.report.interval,
            confirmed=self.report.confirmed,
            ranked_by=self.ranked_by,
            rank_return=self.score and self.score.mean,
            state_dict=self.state_dict,
        )
        write_atomically(path, policy.encode())
