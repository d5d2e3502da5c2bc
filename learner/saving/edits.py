"""What a resume leaves behind if the env's code has changed, since it came from another env."""

import logging
import shutil

from apex_mesh.common.runs.folder import writing
from apex_mesh.learner.job import Job
from apex_mesh.learner.saving.checkpoints import Checkpoint, RecentEpisodes

log = logging.getLogger(__name__)


def after_edits(job: Job, checkpoint: Checkpoint) -> Checkpoint:
    if not job.edited:
        return checkpoint
    folder, changed = job.folder, f"The env's code has changed, in {', '.join(job.edited)}."
    if job.config.replay.keep_after_edit:
        log.warning("%s The run goes on learning from the old replay, as asked.", changed)
        return checkpoint
    log.warning(
        "%s The policy is scored afresh, and the old replay is not learned from. If the change "
        "does not affect it, stop the run and move %s back to %s. Next time, add --set "
        "replay.keep_after_edit=true.",
        *(changed, aside := folder.replay.with_name("replay-before-edit"), folder.replay.name),
    )
    with writing(aside):
        folder.demonstrations("controller").unlink(missing_ok=True)
        if folder.replay.exists():
            shutil.rmtree(aside, ignore_errors=True)
            folder.replay.rename(aside)
    anew = {"nonzero_rewards": 0, "largest_loss": 0.0, "target_tests": 0}
    counters = checkpoint.counters.model_copy(update=anew)
    blank = {"recent": RecentEpisodes(), "reward_sizes": {}}
    return checkpoint.model_copy(update=blank | {"counters": counters})
