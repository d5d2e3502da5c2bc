from math import log10
from statistics import median

import pytest

from apex_mesh.cli.studies.search import should_prune, suggest
from apex_mesh.cli.studies.space import Range
from apex_mesh.cli.studies.trials import Record, Trial, merit
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import StopSettings
from apex_mesh.common.protocol.status import Status

SPACE = {
    "a.rate": Range(low=1e-6, high=1.0, log=True),
    "a.n": Range(low=1, high=3),
    "a.b": [[1], [2]],
}


def test_suggestions_lie_in_the_space_and_close_in_on_the_best():
    record = Record(settings={}, space=SPACE)
    for number in range(30):
        trial = Trial(number=number, values=(values := suggest(record, number)), state="failed")
        if values["a.b"] == [1]:
            trial.state, trial.merit = "finished", (0, -abs(log10(values["a.rate"]) + 2))
        record.trials.append(trial)
    late = [trial.values for trial in record.trials[-10:]]
    assert {trial.values["a.n"] for trial in record.trials} == {1, 2, 3}
    assert median(abs(log10(values["a.rate"]) + 2) for values in late) < 0.75  # 1.5 at random
    assert sum(values["a.b"] == [1] for values in late) >= 7


@pytest.mark.parametrize(
    ("finished", "curve", "pruned"),
    [(5, {5: 1.9}, True), (5, {5: 2.1}, False), (5, {2: 0}, False), (3, {5: 0}, False)],
)
def test_a_trial_is_pruned_below_the_median_but_not_too_early(finished, curve, pruned):
    values = suggest(record := Record(settings={}, space=SPACE), 0)
    for n in range(finished):
        own = {"state": "finished", "merit": (0, n), "curve": {2: n, 5: n}}
        record.trials.append(Trial(number=n, values=values, **own))
    assert should_prune(record, Trial(number=9, values=values, curve=curve)) == pruned


def test_with_a_target_the_sooner_run_is_the_better():
    def run(steps, score, reached):
        status = Status.model_construct(env_steps=steps, best_return=score, reached_target=reached)
        return merit(status, StopSettings(max_steps=100))

    assert run(20, 480, True) > run(50, 500, True) > run(100, 470, False) > run(100, 9, False)


def test_a_record_resumes_only_the_same_sweep(tmp_path):
    record = Record(settings={"env": {"id": "A"}}, space=SPACE)
    record.trials.append(Trial(number=1, values=suggest(record, 0), curve={3: 1.0}, merit=(0, 1)))
    record.save(path := tmp_path / "sweep.json")
    assert Record(settings=record.settings, space=SPACE).resumed_from(path) == record
    with pytest.raises(ConfigError, match=r"settings\.env\.id is 'A', not 'B'"):
        Record(settings={"env": {"id": "B"}}, space=SPACE).resumed_from(path)
