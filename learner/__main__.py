"""`apex-learner`."""

import logging
from contextlib import suppress

import click

from apex_mesh.common.base.options import Address, redis_options
from apex_mesh.common.base.process import Stop, Stopped, start_role
from apex_mesh.learner.options import Request, training_options

log = logging.getLogger("apex_mesh.learner")


@click.command("apex-learner")
@redis_options
@training_options
@click.option("--no-progress", is_flag=True, hidden=True, help="`apex train` draws it instead.")
def main(address: Address, request: Request, no_progress: bool) -> None:
    """Run the learner alone. Its actors may be on any machine that reaches the same Redis."""
    stop = start_role("learner")
    logging.getLogger("apex_mesh.progress").disabled = no_progress
    with suppress(Stopped):
        _learn(address, request, stop)


def _learn(address: Address, request: Request, stop: Stop) -> None:
    import torch

    from apex_mesh.common.protocol.broker import Broker
    from apex_mesh.common.protocol.status import figure
    from apex_mesh.learner.job import prepare_job
    from apex_mesh.learner.loop import Learner
    from apex_mesh.learner.saving.checkpoints import occupy
    from apex_mesh.replay.footprint import describe_need

    job = prepare_job(request, address.run)
    config, broker = job.config, Broker(address, stop)
    if config.learner.threads:
        torch.set_num_threads(config.learner.threads)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are slow
    with occupy(job.folder):
        log.info(
            "Training %s on %s with the preset %r, on %s, in %s.",
            *(config.agent.name, config.env.id, config.run.preset, job.device, job.folder.path),
        )
        if not (layout := job.agent.layout()).gradients:
            log.info("A full replay takes %s.", describe_need(layout, config.replay))
        status = Learner(job, broker, stop).run()
    outcome = "Reached the target" if status.reached_target else status.state.capitalize()
    effort = f"{status.train_seconds:.1f} s, {status.env_steps:,} steps, {status.updates:,} updates"
    log.info("%s after %s. Best return: %s.", outcome, effort, figure(status.best_return))


if __name__ == "__main__":
    main()
