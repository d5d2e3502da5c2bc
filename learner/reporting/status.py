"""Measures a run, and says what limits it."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from apex_mesh.common.base.process import Meter
from apex_mesh.common.base.settings import StopSettings
from apex_mesh.common.envs.curriculum import frontier
from apex_mesh.common.episodes.feasibility import compliance
from apex_mesh.common.episodes.statistics import info_figures
from apex_mesh.common.protocol.messages import Heartbeat
from apex_mesh.common.protocol.status import ActorStatus, Bottleneck, Counters, State, Status
from apex_mesh.learner.evaluation.evaluator import Evaluator
from apex_mesh.learner.intake import Intake
from apex_mesh.learner.job import Job
from apex_mesh.learner.training.trainer import Trainer

NOTABLE_WAIT = 0.2


def find_bottleneck(actors: int, warm: bool, learner_wait: float, actors_wait: float) -> Bottleneck:
    """The side that the other one waits for."""
    if not actors:
        return "no-actors"
    if not warm:
        return "warm-up"
    if max(learner_wait, actors_wait) < NOTABLE_WAIT:
        return "balanced"
    return "actors" if learner_wait > actors_wait else "learner"


def seconds_left(
    stop: StopSettings, counters: Counters, steps_per_second: float, updates_per_second: float
) -> float | None:
    """Until the nearest limit, at the present speed."""
    episodes_per_second = steps_per_second * counters.episodes / max(1, counters.env_steps)
    limits = (
        (stop.max_seconds, counters.train_seconds, 1.0),
        (stop.max_steps, counters.env_steps, steps_per_second),
        (stop.max_episodes, counters.episodes, episodes_per_second),
        (stop.max_updates, counters.updates, updates_per_second),
    )
    times = [max(0, limit - done) / rate for limit, done, rate in limits if limit and rate]
    return min(times, default=None)


class Monitor:
    """Reads the other parts, and owns only the rate meter. The reporter calls it."""

    def __init__(
        self, job: Job, counters: Counters, intake: Intake, trainer: Trainer, evaluator: Evaluator
    ) -> None:
        self._job, self._counters, self._intake = job, counters, intake
        self._trainer, self._evaluator = trainer, evaluator
        self._meter = Meter()

    def status(self, state: State, heartbeats: list[Heartbeat], queue_length: int) -> Status:
        counters, config, lags = self._counters, self._job.config, self._intake.weight_lags
        replay, loader = self._intake.store.stats(), self._trainer.loader
        totals = counters.env_steps, counters.updates, loader.starved, loader.waited
        rates = self._meter.rates(*totals, replay.samples, replay.spare_samples)
        steps_per_second, updates_per_second, waiting, batch_waiting, samples, spare = rates
        slack = waiting + (1 - waiting) * spare / (samples or 1)  # spare updates fill a wait
        fleet = [ActorStatus(**dict(beat), weight_lag=lags.get(beat.actor)) for beat in heartbeats]
        actors_waiting = _mean(actor.waiting for actor in fleet) or 0.0
        levels = self._job.agent.task.levels if config.curriculum.enabled else {}
        bottleneck = find_bottleneck(len(fleet), replay.warm, slack, actors_waiting)
        has_room = any(actor.has_idle_cores for actor in fleet)
        return Status(
            **dict(counters),
            **self._scores(),
            state=state,
            env=config.env.id,
            agent=config.agent.name,
            device=str(self._job.device),
            actors=len(fleet),
            steps_per_second=steps_per_second,
            updates_per_second=updates_per_second,
            replay_size=replay.size,
            replay_bytes=replay.nbytes,
            samples_per_insert=replay.samples_per_insert,
            queue_length=queue_length,
            weight_lag=_mean(a.weight_lag for a in fleet if a.weight_lag is not None),
            train_return=_mean(self._intake.recent_returns),
            train_success=_mean(self._intake.recent_successes),
            levels=frontier(levels, counters.passed_levels),
            train_info=info_figures(list(self._intake.recent_info)),
            seconds_left=seconds_left(config.stop, counters, steps_per_second, updates_per_second),
            reached_target=self._evaluator.selection.reached_target,
            learner_waiting=min(1.0, waiting),
            batch_waiting=min(1.0, batch_waiting),
            actors_waiting=actors_waiting,
            bottleneck=bottleneck,
            more_copies_help=bottleneck == "actors" and has_room and not self._job.crowded,
            agent_metrics=self._trainer.agent_metrics(),
            fleet=fleet,
        )

    def _scores(self) -> dict[str, Any]:
        saved = self._evaluator.saved
        scores = dict(saved.scores) if saved else {}
        fields: dict[str, Any] = {"scores": scores, "best_return": None, "eval_return": None}
        fields["cut_at"] = max((score.cut_at or 0 for score in scores.values()), default=0) or None
        fields["constraints"] = [compliance(text, []) for text in self._job.config.run.constraints]
        fields["baseline"] = self._evaluator.selection.unbeaten
        for name, score in scores.items():
            fields |= {f"{name}_return": score.mean_return, f"{name}_info": score.info}
        if newest := scores.get("eval"):
            fields |= {"eval_success": newest.success_rate, "eval_steps": newest.mean_steps}
        if saved and (best := scores.get("best")):
            fields |= {"best_interval": best.interval, "failures": best.failures}
            fields["constraints"] = best.constraints
            fields |= {
                "difference": saved.difference,
                "difference_interval": saved.difference_interval,
            }
            return fields | {"score_source": saved.source}
        # Training leaves out the episodes that failed, and plays others than a controller does.
        fair = saved and not (self._counters.env_restarts or self._job.config.run.controller)
        if (
            fair
            and not fields["baseline"]
            and (recent := _mean(self._intake.recent_returns)) is not None
        ):
            fields |= {"best_return": recent, "score_source": "training"}
        return fields


def _mean(values: Iterable[float]) -> float | None:
    numbers = list(values)
    return fmean(numbers) if numbers else None
