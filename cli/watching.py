"""The launcher's loop: it restarts what dies, and shows the run's progress."""

from contextlib import suppress

from rich.console import Console
from rich.live import Live

from apex_mesh.cli.progress import progress_display
from apex_mesh.cli.supervision import LocalFleet, Supervised
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop, Timer
from apex_mesh.common.protocol.broker import Broker, Key
from apex_mesh.common.protocol.fleet import live_actors
from apex_mesh.common.protocol.status import Status

PARTING_SECONDS = 60


def watch(
    address: Address,
    server: Supervised,
    learner: Supervised,
    fleet: LocalFleet,
    console: Console,
    stop: Stop,
) -> None:
    broker, redraws = Broker(address, stop, patient=False), Timer(0.25)

    def read(key: Key) -> bytes | None:
        with suppress(RunError):  # Redis has just died
            return broker.get(key)
        return None

    with Live(progress_display(None), console=console, auto_refresh=False, transient=True) as live:
        while not stop.requested and learner.goes_on():
            server.revive()
            if not fleet.gives_way and read("status"):  # no sooner, or they would start slowly
                fleet.give_way()
            for actor in fleet.actors:
                if actor.child.exit_status is not None and not read("finished"):
                    fleet.revive(actor)
            if console.is_terminal and redraws.due() and (text := read("status")):
                live.update(progress_display(Status.model_validate_json(text)), refresh=True)
            stop.sleep(0.05)


def see_off(address: Address, stop: Stop) -> None:
    """Keeps Redis up until other machines' actors have seen that the run has finished."""
    with suppress(RunError):
        broker, too_long = Broker(address, stop, patient=False), Timer(PARTING_SECONDS)
        while broker.get("finished") and live_actors(broker) and not too_long.due():
            if stop.requested:
                return
            stop.sleep(0.1)
