"""Saves a run's progress: a checkpoint and then the replay."""

from concurrent.futures import Future, ThreadPoolExecutor

from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.weights import require_finite
from apex_mesh.learner.cuda import Download, generator
from apex_mesh.learner.evaluation.averaging import WeightAverage
from apex_mesh.learner.intake import Intake
from apex_mesh.learner.job import Job
from apex_mesh.learner.saving.checkpoints import Checkpoint, save_checkpoint
from apex_mesh.replay.rate_limited import RateLimitedReplay
from apex_mesh.replay.snapshot import ReplaySnapshot

FIRST_SHARE = 1 / 30
"""Of `learner.checkpoint_seconds`. From there the pauses double."""


class Saver:
    """Owns the checkpoints, the replay's snapshot, and the thread that writes them.

    The training thread calls `offer`, which only starts a copy of the agent. `step` is a periodic
    task.
    """

    def __init__(
        self, job: Job, counters: Counters, intake: Intake, average: WeightAverage
    ) -> None:
        """A resumed run's store is filled from the snapshot."""
        self._job, self._counters, self._intake, store = job, counters, intake, intake.store
        self._average = average
        self._snapshot: ReplaySnapshot | None = None
        if isinstance(store, RateLimitedReplay) and job.config.replay.save:
            self._snapshot = ReplaySnapshot(store, job.folder.replay)
            if counters.env_steps:
                self._snapshot.load()
        self._thread = ThreadPoolExecutor(1, "saver")
        self._started = self._saved_at = counters.train_seconds
        self._writing: Future[None] | None = None

    def offer(self) -> None:
        """Saves are frequent at first, so that a learner that is often killed still gets on."""
        now, longest = self._counters.train_seconds, self._job.config.learner.checkpoint_seconds
        pause = min(longest, max(FIRST_SHARE * longest, self._saved_at - self._started))
        if self._writing is None and now - self._saved_at >= pause:
            self._saved_at, self._writing = now, self._start()

    def step(self) -> bool:
        """Returns whether a save has just ended, and raises if it failed."""
        if self._writing is None or not self._writing.done():
            return False
        self._writing.result()
        self._writing = None
        return True

    def save(self) -> None:
        """Save now, after any save that is under way."""
        self._start().result()

    def _start(self) -> Future[None]:
        agent, counters = self._job.agent, self._counters.model_copy()
        random = {agent.device.type: generator(agent.device).get_state().numpy()}
        serials, recent = dict(self._intake.drain.serials), self._intake.recent_episodes()
        rest = Checkpoint(
            counters=counters,
            agent={},
            average=self._average.weights.state_dict,
            random=random,
            serials=serials,
            recent=recent,
            multipliers=self._intake.multipliers.state(),
            reward_sizes=agent.reward_sizes.state(),
            input_range=agent.range_data,
        )
        return self._thread.submit(self._write, Download(agent.state_dict()), rest)

    def _write(self, agent: Download, rest: Checkpoint) -> None:
        checkpoint = rest.model_copy(update={"agent": require_finite(agent.arrays())})
        save_checkpoint(self._job.folder, checkpoint, self._job.config.learner.checkpoints_kept)
        if self._snapshot:
            self._snapshot.save()
