"""Asks Optuna what to try next, and what to give up. Its study is built afresh from the record."""

from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial

from apex_mesh.cli.studies.space import Range, Space
from apex_mesh.cli.studies.trials import Record, Trial

RANDOM_TRIALS, FINISHED_BEFORE_PRUNING, FIRST_PRUNING_CHECK = 8, 4, 4
optuna.logging.set_verbosity(optuna.logging.ERROR)


def suggest(record: Record, seed: int) -> dict[str, Any]:
    """The sampler goes by rank alone. A failed trial ranks last, so its like is avoided."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed % 2**32)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    ranks = {trial.number: rank for rank, trial in enumerate(record.ranked())}
    for trial in record.trials:
        if trial.state == "pruned":
            study.add_trial(_frozen(trial, record.space, TrialState.PRUNED))
        elif trial.state != "running":
            rank = ranks.get(trial.number, -1)
            study.add_trial(_frozen(trial, record.space, TrialState.COMPLETE, rank))
    drawn = study.ask(_distributions(record.space)).params
    return {
        key: values[drawn[key]] if isinstance(values, list) else drawn[key]
        for key, values in record.space.items()
    }


def should_prune(record: Record, trial: Trial) -> bool:
    """Whether its best score so far is below the median of the finished trials at this point."""
    study = optuna.create_study(direction="maximize")
    for other in record.ranked():
        study.add_trial(_frozen(other, record.space, TrialState.COMPLETE, 0))
    pruner = optuna.pruners.MedianPruner(FINISHED_BEFORE_PRUNING, FIRST_PRUNING_CHECK)
    return pruner.prune(study, _frozen(trial, record.space, TrialState.RUNNING))


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    return {key: _distribution(values) for key, values in space.items()}


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if isinstance(values, list):  # by their places, as a choice may itself be a list
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _frozen(trial: Trial, space: Space, state: TrialState, value: int | None = None) -> FrozenTrial:
    params = {
        key: values.index(trial.values[key]) if isinstance(values, list) else trial.values[key]
        for key, values in space.items()
    }
    return create_trial(
        state=state,
        value=value,
        params=params,
        distributions=_distributions(space),
        intermediate_values=trial.curve,
    )
