"""`apex status`: a run's state, and what limits it."""

from pydantic import ValidationError
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table

from apex_mesh.common.base.errors import RunError
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.status import ActorStatus, Status, figure, span

ADVICE = {
    "learner": "learner-bound: more actors will not help. Try a faster device, a smaller network "
    "or a lower replay.samples_per_insert.",
    "actors": "actor-bound: more actors will help{}.",
    "balanced": "balanced: neither side waits much for the other.",
    "warm-up": "warming up: learning starts once replay.warmup steps have arrived.",
    "no-actors": "no actors: start one with apex-actor.",
}


def read_status(broker: Broker) -> Status:
    """The learner's latest report, corrected if that learner has since died."""
    alive, text = broker.get("learner"), broker.get("status")
    if text is None:
        raise RunError(f"No learner has reported on run {broker.run!r} at {broker.place}.")
    try:
        status = Status.model_validate_json(text)
    except ValidationError:
        raise RunError(f"The status of run {broker.run!r} is not in a known format.") from None
    if alive:
        return status
    actors = [ActorStatus(**dict(beat), weight_lag=None) for beat in fleet.live_actors(broker)]
    state = "failed" if status.state == "running" else status.state
    return status.model_copy(update={"state": state, "actors": len(actors), "fleet": actors})


def describe(status: Status, run: str) -> RenderableType:
    lines = {
        "Run": f"{run}: {status.agent} on {status.env}, {status.device}, {status.state}",
        "Progress": f"{status.train_seconds:,.1f} s, {status.env_steps:,} steps, "
        f"{status.episodes:,} episodes, {status.updates:,} updates",
        "Speed": f"{status.steps_per_second:,.0f} steps/s, "
        f"{status.updates_per_second:,.1f} updates/s",
        "Return": f"training {figure(status.train_return)}, "
        f"evaluation {status.shown('eval')}, best {status.score()}{_other_returns(status)}",
        "Replay": f"{status.replay_size:,} steps in {decimal(status.replay_bytes)}, "
        f"{figure(status.samples_per_insert, '.3g')} samples per insert",
        "Messages": f"{status.queue_length} queued, {status.rejected_messages} refused, "
        f"{status.duplicate_messages} repeated, {status.lost_messages} lost, "
        f"{status.stale_messages} stale",
        "Policy lag": f"{figure(status.weight_lag, ',.1f')} updates",
    }
    if status.difference is not None:
        interval = span(status.difference_interval)
        lines["Lead"] = f"{figure(status.difference)} over the controller, 95% interval {interval}"
    if status.constraints:
        lines["Constraints"] = "\n".join(map(str, status.constraints))
    for heading, info in ("Training", status.train_info), ("Evaluation", status.eval_info):
        if info:
            lines[f"{heading} info"] = "\n".join(
                f"{name}: " + ", ".join(f"{kind} {figure(value)}" for kind, value in kinds.items())
                for name, kinds in info.items()
            )
    if status.state == "running":
        waits = f"learner {status.learner_waiting:.0%}, actors {status.actors_waiting:.0%}"
        where = "" if status.more_copies_help else ", on another machine"
        lines |= {
            "Waiting": f"{waits} of the time",
            "Verdict": ADVICE[status.bottleneck].format(where),
        }
    summary = Table.grid(padding=(0, 2))
    summary.add_column(style="bold")
    for line in lines.items():
        summary.add_row(*line)
    return Group(summary, "", _fleet_table(status.fleet)) if status.fleet else summary


def _other_returns(status: Status) -> str:
    others = {"final": status.final_return, "controller": status.controller_return}
    return "".join(f", {name} {status.shown(name)}" for name, v in others.items() if v is not None)


def _fleet_table(actors: list[ActorStatus]) -> Table:
    table = Table("Actor", "Host", box=None, pad_edge=False)
    for heading in "Steps/s", "Waits", "Lag", "Return", "Exploration":
        table.add_column(heading, justify="right")
    for actor in actors:
        ends = sorted({min(actor.exploration, default=0), max(actor.exploration, default=0)})
        table.add_row(
            actor.actor,
            actor.host,
            "hung" if actor.hung else f"{actor.steps_per_second:,.0f}",
            f"{actor.waiting:.0%}",
            figure(actor.weight_lag, ","),
            figure(actor.mean_return, ",.4g"),
            " to ".join(f"{end:.2g}" for end in ends),
        )
    return table
