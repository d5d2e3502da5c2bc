"""`apex train --seeds`: the same settings, once for each seed."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from apex_mesh.cli.compare.groups import describe, group_runs
from apex_mesh.cli.studies.lanes import Lanes, usual_lanes
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.tables import Tables, merge, nest
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.common.runs.records import read_status
from apex_mesh.common.runs.validation import parse_identity, study_folder
from apex_mesh.learner.options import Request

log = logging.getLogger(__name__)
Runs = dict[RunFolder, Tables]


def for_each_seed(settings: Tables, seeds: Sequence[int], home: Path) -> Runs:
    return {RunFolder(home / f"seed-{s}"): merge(settings, nest("run.seed", s)) for s in seeds}


def train_all(
    runs: Mapping[RunFolder, Tables], lanes: Lanes, mistakes_end_all: bool
) -> list[RunFolder]:
    """Returns those that have finished."""
    waiting, finished = list(runs), []
    while waiting or lanes.running:
        while waiting and lanes.has_room:
            log.info("Training in %s.", (folder := waiting.pop(0)).path)
            lanes.start(runs[folder], folder)
        for training in lanes.ended():
            folder, failure = training.folder, training.failure
            if mistakes_end_all and training.child.exit_status == ConfigError.exit_code:
                raise ConfigError(str(failure))
            if failure:
                log.warning("%s has failed, see %s. %s", folder.path, folder.output.name, failure)
            else:
                log.info("%s scores %s.", folder.path, read_status(folder).score())
                finished.append(folder)
    return [folder for folder in runs if folder in finished]


def train_seeds(request: Request, seeds: Sequence[int], parallel: int | None, stop: Stop) -> None:
    asked = request.tables()
    if not parse_identity(asked, "stop").stop.model_dump(exclude_none=True):
        raise ConfigError("With --seeds, each run needs an end, such as --max-steps.")
    runs = for_each_seed(asked, seeds, request.run_dir or study_folder("seeds", asked))
    with closing(Lanes(min(len(runs), parallel or usual_lanes(request)), stop)) as lanes:
        finished = train_all(runs, lanes, mistakes_end_all=True)
    if finished:
        print(describe(group_runs(finished)))
    if failed := len(runs) - len(finished):
        raise RunError(f"{failed} of {len(runs)} seeds failed. The same command resumes them.")
