"""What the learner tells its user at the start and at the end of a run."""

import logging
from collections.abc import Iterator
from typing import Any

from rich.filesize import decimal

from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.normalizers import NORMALIZERS_OFF
from apex_mesh.common.protocol.layout import Layout
from apex_mesh.common.protocol.status import KEPT_BASELINE, Status, span, verdict
from apex_mesh.common.runs.sizing import copies_per_actor
from apex_mesh.common.workers.measuring import EnvProfile
from apex_mesh.learner.configuration import Survey, actors_of
from apex_mesh.learner.job import Job
from apex_mesh.replay.footprint import describe_need

log = logging.getLogger(__name__)
WAITING_SHARE = 0.5
"""An env that computes for less of its time than this is said to wait."""
QUITTING_SHARE = 0.5


def describe_profile(profile: EnvProfile) -> str:
    step, reset = (
        f"{1000 * seconds:,.{0 if seconds >= 0.01 else 2}f} ms" for seconds in profile[:2]
    )
    kind = "waits" if profile.cpu_share < WAITING_SHARE else "computes"
    memory = decimal(profile.nbytes)
    return f"A step takes {step} and a reset {reset}. The env mostly {kind}, and holds {memory}."


def describe_isolation(config: Config[Any], found: Survey) -> str | None:
    if not (reason := found.findings.needs_a_process) or found.findings.task.vector_size:
        return None
    if config.env.isolate:
        return f"{reason} So each gets a process of its own."
    return f"{reason} Each should get a process of its own, but env.isolate is false."


def describe_adaptations(found: Survey) -> Iterator[str]:
    if crowding := found.findings.crowding:
        yield f"{crowding.reason} So the run uses {crowding.most}. --envs overrides that."
    if found.findings.repeats_itself:
        yield "Each instance of the env repeats one episode, so every episode gets a new instance."
    if found.findings.task.normalizers_off:
        yield NORMALIZERS_OFF


def describe_choices(config: Config[Any], layout: Layout, local: bool) -> list[str]:
    """The run's sizes, each with the setting that changes it."""
    actors, evaluation, replay = actors_of(config, local), config.evaluation, config.replay
    place = "each in its own process" if config.env.isolate else "stepped together"
    if local:
        copies = f"{actors * copies_per_actor(config)} under {actors} actor{'s' * (actors > 1)}"
    else:
        copies = f"{copies_per_actor(config)} in each actor"
    rows = [
        ("Copies", f"{copies}, {place}", f"{'' if local else 'apex-actor '}--envs, env.isolate"),
        ("Segments", f"{layout.segment_steps} steps", "actor.segment"),
    ]
    if layout.has_replay:
        least, most = config.ratio_range
        ratio = f"{least:g}{f' to {most:g}' * (most > least)} samples a step" if least else "free"
        rows.append(("Warm-up", f"{replay.warmup:,} steps", "replay.warmup"))
        rows.append(("Replay ratio", ratio, "replay.samples_per_insert"))
    if widths := getattr(config.agent, "critic_hidden", None):
        rows.append(("Critics", f"{' and '.join(map(str, widths))} wide", "agent.critic_hidden"))
    budget = f"{evaluation.share:.0%} of the time"
    rows.append(
        ("Evaluation", f"{evaluation.episodes} episodes, in {budget}", "evaluation.episodes")
    )
    width = max(len(value) for _, value, _ in rows)
    return [f"{name:14}{value:{width}}  {setting}" for name, value, setting in rows]


def describe_opening(job: Job) -> Iterator[str]:
    task, config = job.agent.task, job.config
    if baseline := task.baseline:
        what = baseline.controller or f"the constant action {_brief(baseline.constant or [])}"
        within = f", at first by up to {_brief(baseline.spans)}" if baseline.spans else ""
        how = f"learns to correct it{within}" if task.correction else "has to beat it"
        yield f"The baseline is {what}. The policy {how}."
    if job.spent.env_steps:
        past = f", and the policy sees {config.network.frames} steps at once" * (
            config.network.frames > 1
        )
        steps = f"{job.spent.env_steps:,}"
        yield f"After a first look of {steps} steps, the discount is {config.agent.gamma}{past}."
    if getattr(config.agent, "sluggish", False):
        yield f"Actions show late, so each is judged by the next {config.agent.n_step} steps."
    if task.clock:
        yield f"Every episode terminates after {task.clock} steps, so the policy sees the time too."


def _brief(values: list[float]) -> str:
    return f"[{', '.join(f'{value:.3g}' for value in values[:8])}{', ...' * (len(values) > 8)}]"


def announce_start(job: Job, found: Survey) -> None:
    config, layout = job.config, job.spec.layout
    log.info(
        "Training %s on %s with the preset %r, on %s, in %s.",
        *(config.agent.name, config.env.id, config.run.preset, job.device, job.folder.path),
    )
    if (profile := found.findings.profile) and profile.slow:
        log.info(describe_profile(profile))
    elif advice := describe_isolation(config, found):
        log.warning(advice)
    for line in describe_adaptations(found):
        log.warning(line)
    for line in describe_choices(config, layout, found.local):
        log.info("  %s", line)
    for line in describe_opening(job):
        log.info(line)
    if layout.has_replay:
        log.info("A full replay takes %s.", describe_need(layout, config.replay))


def announce_end(job: Job, status: Status, whole_seconds: float = 0) -> None:
    outcome = "Reached the target" if status.reached_target else status.state.capitalize()
    effort = f"{status.train_seconds:.1f} s, {status.env_steps:,} steps, {status.updates:,} updates"
    log.info("%s after %s. Best return: %s.", outcome, effort, status.score())
    if not (trained := status.env_steps > job.spent.env_steps):
        log.warning("No experience arrived, so there is no score and no policy was saved.")
    elif not (status.updates or status.baseline):
        log.warning("The run ended before its first update, so the saved policy is untrained.")
    for line in describe_scores(status) if trained else ():
        log.info(line)
    if whole_seconds and (status.cut_at or "best" not in status.scores):
        log.info("A whole episode takes %s s or more for each player.", f"{whole_seconds:,.0f}")


def describe_constraints(status: Status) -> Iterator[str]:
    if not status.feasible:
        yield "No policy is proven to meet every constraint, so the one that came closest is saved."
    yield from (f"{found}." for found in status.constraints)


def describe_scores(status: Status) -> Iterator[str]:
    """Scores stand side by side only where they come from the same episodes."""
    if status.baseline:
        yield KEPT_BASELINE
    if (best := status.scores.get("best")) is None:
        recent = "That score is from recent training episodes. " * (status.best_return is not None)
        yield f"{recent}The saved policy has not been scored. `apex eval` does that."
        return
    if best.cut_at:
        yield (
            f"Episodes were cut, as they had not ended after {best.cut_at:,} steps. `apex eval` "
            "plays them whole. If they never end, set evaluation.max_steps to the length to score."
        )
    elif best.interval:
        yield f"Its 95% interval, from {best.episodes} episodes, is {span(best.interval)}."
    yield from describe_constraints(status)
    if status.score_source == "selection":
        yield "Those episodes chose the policy, and may flatter it. `apex eval` plays others."
    for name, player in (
        ("final", "the final weights score"),
        ("controller", "the controller scores"),
    ):
        if name in status.scores:
            yield f"On the same episodes, {player} {status.shown(name)}."
    if status.difference is not None and not status.baseline:
        more_failures = best.failures > status.scores["controller"].failures
        yield verdict(status.difference, status.difference_interval, more_failures)
    later = status.scores.get("final") or status.scores["eval"]
    if not status.baseline and best.mean_steps < QUITTING_SHARE * later.mean_steps:
        yield (
            f"The saved policy ends its episodes after {best.mean_steps:,.0f} steps, and later "
            f"weights after {later.mean_steps:,.0f}. Check whether the reward pays for quitting, "
            "as it does if each step costs and an early end is free."
        )
