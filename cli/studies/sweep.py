"""`apex sweep`: tries settings, and then confirms the best on fresh seeds."""

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

from apex_mesh.cli.compare.groups import describe, group_runs, shown
from apex_mesh.cli.studies.lanes import Lanes, Training, usual_lanes
from apex_mesh.cli.studies.search import should_prune, suggest
from apex_mesh.cli.studies.seeds import for_each_seed, train_all
from apex_mesh.cli.studies.space import read_space, require_usable, with_values
from apex_mesh.cli.studies.trials import CHECKS, Record, Trial, merit, spent
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.tables import merge, nest
from apex_mesh.common.runs.folder import RunFolder, write_tables
from apex_mesh.common.runs.locks import exclusively
from apex_mesh.common.runs.records import read_status, read_summary
from apex_mesh.common.runs.validation import parse_identity, study_folder
from apex_mesh.learner.configuration import configure, survey
from apex_mesh.learner.options import Request

log = logging.getLogger(__name__)
FRESH_SEEDS = 1001, 1002, 1003
"""Added to the sweep's seed. Trial n adds n, so there are fewer trials than the first."""


class Sweep:
    """Owns the record and the folders of the trials. The main thread calls it."""

    def __init__(self, record: Record, home: Path, lanes: Lanes) -> None:
        self._home, self._path, self._lanes = home, home / "sweep.json", lanes
        self._record = record.resumed_from(self._path)
        identity = parse_identity(record.settings, "stop")
        self._seed, self._limits = identity.run.seed, identity.stop

    def search(self, count: int) -> None:
        trials, lanes = self._record.trials, self._lanes
        interrupted = [trial for trial in trials if trial.state == "running"]
        while interrupted or len(trials) < count or lanes.running:
            if lanes.has_room and (interrupted or len(trials) < count):
                self._start(interrupted.pop(0) if interrupted else self._new_trial())
            for training in lanes.ended():
                self._conclude(training)
            for training in lanes.running:
                self._check(training)

    def confirm(self) -> None:
        """The best of many trials is partly lucky, so it trains again, beside the start."""
        if not (ranked := self._record.ranked()):
            raise RunError(f"No trial has ended with a score. See why in {self._path}.")
        best, start = ranked[-1], self._record.settings
        log.info("The best is %s. Training it again on fresh seeds, beside the start.", best.name)
        chosen, seeds = with_values(start, best.values), [self._seed + n for n in FRESH_SEEDS]
        write_tables(config := self._home / "best.toml", chosen)
        before = for_each_seed(start, seeds, self._home / "start")
        after = for_each_seed(chosen, seeds, self._home / f"confirm-{best.number:03}")
        finished = train_all(after | before, self._lanes, mistakes_end_all=False)
        if finished:
            print(describe(group_runs(finished)))
        merits = [self._mean_merit([f for f in runs if f in finished]) for runs in (after, before)]
        verdict = "beat" if merits[0] > merits[1] else "did not beat"
        print(f"\nOn fresh seeds, the settings of {best.name} {verdict} the start. Wrote {config}.")

    def _mean_merit(self, folders: Sequence[RunFolder]) -> list[float]:
        """The numbers of seeds with a score, and of those that are feasible, come first."""
        statuses = list(map(read_status, folders))
        merits = list(filter(None, (merit(status, self._limits) for status in statuses)))
        return [
            len(merits),
            sum(status.feasible for status in statuses),
            *map(fmean, zip(*merits, strict=True)),
        ]

    def _new_trial(self) -> Trial:
        number = len(self._record.trials) + 1
        trial = Trial(number=number, values=suggest(self._record, self._seed + number))
        self._record.trials.append(trial)
        self._record.save(self._path)
        return trial

    def _start(self, trial: Trial) -> None:
        values = ", ".join(f"{key}={shown(value)}" for key, value in trial.values.items())
        log.info("%s tries %s.", trial.name, values)
        settings = with_values(self._record.settings, trial.values)
        seed = nest("run.seed", self._seed + trial.number)
        self._lanes.start(merge(settings, seed), RunFolder(self._home / trial.name))

    def _trial_of(self, training: Training) -> Trial:
        return next(t for t in self._record.trials if t.name == training.folder.path.name)

    def _check(self, training: Training) -> None:
        trial, status = self._trial_of(training), read_summary(training.folder.live_status)
        if trial.state != "running" or status is None or (so_far := status.merit()) is None:
            return
        if not status.feasible:  # its return is not one that it may keep
            return
        check = int(CHECKS * spent(status, self._limits))
        if max(trial.curve, default=-1) < check < CHECKS:
            trial.curve[check] = so_far
            if not status.reached_target and should_prune(self._record, trial):
                trial.state = "pruned"
                training.child.ask_to_stop()
                log.info("%s is pruned at %s.", trial.name, status.score())
            self._record.save(self._path)

    def _conclude(self, training: Training) -> None:
        if (trial := self._trial_of(training)).state == "pruned":
            return
        if failure := training.failure:
            trial.state, trial.error = "failed", failure
            log.warning("%s has failed. %s", trial.name, failure)
        else:
            status = read_status(training.folder)
            trial.state, trial.merit = "finished", merit(status, self._limits)
            trial.feasible = status.feasible
            log.info("%s scores %s.", trial.name, status.score())
        self._record.save(self._path)


def sweep(request: Request, space: Path, trials: int, parallel: int | None, stop: Stop) -> None:
    record = Record(settings=(asked := request.tables()), space=read_space(space))
    limits = parse_identity(asked, "stop").stop
    if not limits.model_dump(exclude_none=True, exclude={"target_return"}):
        raise ConfigError("Each trial needs the same budget, such as --max-steps or --max-seconds.")
    config, _ = configure(survey(request, "sweep", resume=False))
    require_usable(record.space, merge(nest("agent.name", config.agent.name), asked))
    home = request.run_dir or study_folder("sweep", asked)
    if (home / "best.toml").exists() and not (home / "sweep.json").exists():
        raise ConfigError(f"A sweep would replace {home / 'best.toml'}. Give another --run-dir.")
    with (
        exclusively(home / ".lock", f"Another sweep is using {home}."),
        closing(Lanes(parallel or usual_lanes(request), stop)) as lanes,
    ):
        study = Sweep(record, home, lanes)
        study.search(trials)
        study.confirm()
