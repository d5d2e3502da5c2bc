"""`apex-learner`."""

import logging
import os
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import click

from apex_mesh.common.base.errors import Busy
from apex_mesh.common.base.options import Address, local_option, redis_options, suspended_option
from apex_mesh.common.base.process import Stop, Stopped, loading, start_role
from apex_mesh.common.base.tables import write_toml
from apex_mesh.learner.options import Request, request_options, resolved_option, training_options

log = logging.getLogger("apex_mesh.learner")


@click.command("apex-learner")
@redis_options
@request_options(*training_options)
@local_option
@click.option("--no-progress", is_flag=True, hidden=True, help="`apex train` draws it instead.")
@resolved_option
@suspended_option
def main(
    address: Address,
    request: Request,
    local: bool,
    no_progress: bool,
    resolved: Path | None,
    suspended_status: int,
) -> None:
    """Run the learner alone. Its actors may be on any machine that reaches the same Redis."""
    stop = start_role("learner")
    # Torch's idle threads would spin, on cores that the actors and its busy threads need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    logging.getLogger("apex_mesh.progress").disabled = no_progress
    with suppress(Stopped):
        try:
            if _learn(address, replace(request, local=local), resolved, stop):
                return
        except Busy as error:
            error.show()  # a supervisor is to try again, and not to give up as for bad settings
            sys.exit(suspended_status or error.exit_code)
    sys.exit(suspended_status)


def _learn(address: Address, request: Request, resolved: Path | None, stop: Stop) -> bool:
    """Returns whether the run has finished."""
    with loading():
        from apex_mesh.common.workers.examination import examine
        from apex_mesh.learner.configuration import survey

        load_torch = partial(import_module, "torch")
        found = survey(request, address.run, partial(examine, stop=stop, meanwhile=load_torch))
        import torch

        from apex_mesh.common.protocol.broker import Broker
        from apex_mesh.common.workers.output import move_env_output
        from apex_mesh.learner.job import make_job
        from apex_mesh.learner.loop import Learner
        from apex_mesh.learner.reporting.announcements import announce_end, announce_start
        from apex_mesh.learner.saving.checkpoints import occupy

    job = make_job(found, stop)
    if resolved:
        tables = job.config.to_tables() | {"folder": str(job.folder.path)}
        write_toml(draft := resolved.with_suffix(".draft"), tables)
        draft.replace(resolved)
    broker = Broker(address, stop)
    if job.config.learner.threads:
        torch.set_num_threads(job.config.learner.threads)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are slow
    with occupy(job.folder):
        move_env_output(job.folder.env_log)
        announce_start(job, found)
        status = (learner := Learner(job, broker, stop)).run()
    announce_end(job, status, learner.evaluator.budget.episode_seconds)
    return status.state == "finished"


if __name__ == "__main__":
    main()
