"""Saves a run's progress: a checkpoint and then the replay, in a thread of its own."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.weights import require_finite
from apex_mesh.learner.checkpoints import Checkpoint, save_checkpoint
from apex_mesh.learner.cuda import Download, generator
from apex_mesh.learner.job import Job
from apex_mesh.replay.snapshot import ReplaySnapshot


class Saver:
    def __init__(
        self, job: Job, serials: Mapping[str, int], archive: ReplaySnapshot | None
    ) -> None:
        self._job, self._serials, self._archive = job, serials, archive
        self._thread = ThreadPoolExecutor(1, "saver")

    def start(self, counters: Counters) -> Future[None]:
        """Call it between two updates. It only starts a copy of the agent."""
        agent = self._job.agent
        random = {agent.device.type: generator(agent.device).get_state().numpy()}
        rest = Checkpoint(counters=counters, agent={}, random=random, serials=dict(self._serials))
        return self._thread.submit(self._write, Download(agent.state_dict()), rest)

    def _write(self, agent: Download, rest: Checkpoint) -> None:
        checkpoint = rest.model_copy(update={"agent": require_finite(agent.arrays())})
        save_checkpoint(self._job.folder, checkpoint, self._job.config.learner.checkpoints_kept)
        if self._archive:
            self._archive.save()
