"""`apex-actor`."""

import logging
import os
import sys
from contextlib import suppress

import click

from apex_mesh.common.base.errors import NO_USE_STATUS, ConfigError
from apex_mesh.common.base.options import (
    MOST_ENVS,
    Address,
    import_option,
    local_option,
    option,
    redis_options,
    suspended_option,
)
from apex_mesh.common.base.process import Stopped, loading, start_role

log = logging.getLogger("apex_mesh.actor")


@click.command("apex-actor")
@redis_options
@import_option
@option(
    "--envs",
    type=click.IntRange(1, MOST_ENVS),
    help="The most copies of the env, evaluation included (what suits this machine).",
)
@local_option
@suspended_option
@click.option("--one-run", is_flag=True, hidden=True, help="Exit if the run has finished already.")
def main(
    address: Address,
    imports: tuple[str, ...],
    envs: int | None,
    local: bool,
    one_run: bool,
    suspended_status: int,
) -> None:
    """Run one actor. It takes its settings from Redis, and may start before the learner."""
    stop = start_role("actor")
    # These libraries count the host's cores, not the container's, and read this once.
    for library in "OMP", "OPENBLAS", "MKL":
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    with suppress(Stopped):
        from apex_mesh.common.protocol.broker import Broker

        broker = Broker(address, stop)
        # Read before the slow imports, so that a run that ends during them still ends this actor.
        signals = broker.signals()
        if not (signals.learner or local):
            log.info("Waiting for the learner of run %r at %s.", address.run, broker.place)

        with loading():
            from apex_mesh.common.workers.worker import start_fork_server

            start_fork_server()
            import torch

            from apex_mesh.actor.loop import Actor
            from apex_mesh.common.base.modules import import_modules
            from apex_mesh.common.envs.failures import BrokenEnv

        torch.set_num_threads(1)
        import_modules(() if local else imports)  # there the learner reports a faulty one
        old_mark = None if one_run else signals.finished
        actor = Actor(broker, stop, imports, old_mark, envs, local)
        try:
            actor.run()
        except (BrokenEnv, ConfigError) as error:
            if not local:
                raise
            error.show()
            sys.exit(NO_USE_STATUS)
        if actor.run_has_finished:
            return
    sys.exit(suspended_status)


if __name__ == "__main__":
    main()
