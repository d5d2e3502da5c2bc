"""A run's policies on disk: the one to deploy, the incumbent, and the final weights."""

from pathlib import Path

from apex_mesh.common.base.credentials import masked
from apex_mesh.common.protocol.messages import Weights
from apex_mesh.common.protocol.status import Score, ScoreSource
from apex_mesh.common.runs.folder import RunFolder, SavedPolicy, read_file, write_atomically
from apex_mesh.learner.job import Job


class PolicyFiles:
    """Owns the three files. The periodic tasks call it."""

    def __init__(self, job: Job) -> None:
        self._job, self._folder = job, job.folder
        self._set_aside: Weights | None = None

    def read_incumbent(self, like: Weights) -> Weights | None:
        """It has a file of its own only while other weights are saved as the best."""
        source, paths = self._job.config.run.init_from, [self._folder.incumbent, self._folder.best]
        if source and not self._folder.in_use:
            return None if RunFolder(Path(source)).best_policy().baseline else like
        for path in paths:
            if path.exists():
                old = read_file(SavedPolicy, path)
                own = {"updates": old.updates, "state_dict": old.state_dict}
                return None if old.baseline else like.model_copy(update=own)
        return None

    def write_best(
        self, best: Weights, incumbent: Weights | None, score: Score | None, source: ScoreSource
    ) -> None:
        apart = incumbent if incumbent is not best else None
        if apart and apart is not self._set_aside:
            self._write(self._folder.incumbent, apart, None, "training")
        self._write(self._folder.best, best, score, source)
        if not apart:
            self._folder.incumbent.unlink(missing_ok=True)
        self._set_aside = apart

    def write_baseline(self, newest: Weights, score: Score | None, source: ScoreSource) -> None:
        """The weights are there for a run that starts from this one."""
        self._folder.incumbent.unlink(missing_ok=True)
        self._write(self._folder.best, newest, score, source, baseline=True)
        self._set_aside = None

    def write_final(self, final: Weights, score: Score | None) -> None:
        self._write(self._folder.final, final, score, "evaluation")

    def _write(
        self,
        path: Path,
        weights: Weights,
        score: Score | None,
        source: ScoreSource,
        baseline: bool = False,
    ) -> None:
        policy = SavedPolicy(
            config=masked(self._job.config.to_tables()),
            task=self._job.agent.task.to_data(),
            updates=weights.updates,
            score_source=source,
            baseline=baseline,
            state_dict=weights.state_dict,
            input_range=self._job.agent.range_data,
            **score.model_dump(include={"mean_return", "interval", "cut_at"}) if score else {},
        )
        write_atomically(path, policy.encode())
