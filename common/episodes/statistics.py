"""What some episodes score, alone and beside another player's on the same seeds."""

import logging
from collections.abc import Collection, Sequence
from functools import cache
from statistics import fmean

from apex_mesh.common.base.constraints import Constraint
from apex_mesh.common.base.estimates import confidence_interval
from apex_mesh.common.base.settings import EvaluationSettings
from apex_mesh.common.envs.info_totals import MOST_KEYS, InfoTotals
from apex_mesh.common.episodes.feasibility import compliance
from apex_mesh.common.protocol.messages import Episode
from apex_mesh.common.protocol.status import InfoFigures, Score
from apex_mesh.common.spaces.task import TaskSpec

log = logging.getLogger(__name__)
Episodes = Sequence[Episode]
TEST_SEED = 2 * 10**6
"""Every run's last score is from the episodes that start here, so that runs can be compared."""
ENDLESS_STEPS = 200_000


def step_limit(settings: EvaluationSettings, task: TaskSpec, usual_steps: float = 0) -> int:
    """Where an episode is taken to be endless, if those of training had `usual_steps`."""
    return settings.max_steps or max(ENDLESS_STEPS, task.time_limit, int(4 * usual_steps))


def returns_of(episodes: Episodes, beside: Episodes = ()) -> list[float]:
    """A failed episode scores what it had earned, but no more than the worst that did not fail,
    here or `beside`. Otherwise a crash would be a way to stop paying costs.
    """
    sound = [episode.total for episode in (*episodes, *beside) if episode.ending != "failed"]
    worst = min(sound, default=float("inf"))
    return [min(e.total, worst) if e.ending == "failed" else e.total for e in episodes]


def leads(ours: Episodes, theirs: Episodes) -> list[float]:
    """Episode by episode, so that what the two share cancels out."""
    assert [episode.seed for episode in ours] == [episode.seed for episode in theirs]
    pairs = zip(returns_of(ours, theirs), returns_of(theirs, ours), strict=True)
    return [our - their for our, their in pairs]


def failures_in(episodes: Episodes) -> int:
    return sum(episode.ending == "failed" for episode in episodes)


def score(episodes: Episodes, beside: Episodes = (), constraints: Sequence[str] = ()) -> Score:
    returns, said = returns_of(episodes, beside), any(e.success is not None for e in episodes)
    return Score(
        seed=episodes[0].seed,
        episodes=len(episodes),
        mean_return=fmean(returns),
        interval=confidence_interval(returns),
        mean_steps=fmean(episode.steps for episode in episodes),
        return_per_step=sum(returns) / max(1, sum(episode.steps for episode in episodes)),
        cut_at=max((e.steps for e in episodes if e.ending == "cut"), default=None),
        failures=failures_in(episodes),
        declined=sum(episode.declined for episode in episodes),
        success_rate=fmean(bool(episode.success) for episode in episodes) if said else None,
        info=info_figures([e.info_totals for e in episodes if e.ending != "failed"]),
        constraints=[compliance(text, episodes) for text in constraints],
    )


def info_figures(episodes: Collection[InfoTotals]) -> InfoFigures:
    """Means over episodes. One that never had a number counts for its sum alone, with 0."""
    names = list(dict.fromkeys(name for totals in episodes for name in totals))
    if len(names) > MOST_KEYS:
        _warn_of_excess()
    figures = {}
    for name in names[:MOST_KEYS]:
        had = [totals[name] for totals in episodes if name in totals]
        figures[name] = {
            "sum": sum(total for total, _, _ in had) / len(episodes),
            "mean": fmean(total / steps for total, steps, _ in had),
            "last": fmean(last for _, _, last in had),
        }
    return figures


def info_lead(ours: Episodes, theirs: Episodes, number: Constraint) -> list[float]:
    """In one statistic of one number, for each seed on which both players had it."""
    sound = (pair for pair in zip(ours, theirs, strict=True) if not failures_in(pair))
    values = ([number.value_in(episode.info_totals) for episode in pair] for pair in sound)
    return [our - their for our, their in values if our is not None and their is not None]


@cache
def _warn_of_excess() -> None:
    log.warning("The env's info holds more than %d numbers. The rest are left out.", MOST_KEYS)
