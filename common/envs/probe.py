"""Meets an env in a worker, and finds out what the learner needs to know of it."""

from collections.abc import Callable
from contextlib import chdir, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.failures import EnvFailure, failures_of
from apex_mesh.common.envs.make import make_env
from apex_mesh.common.envs.measuring import EnvProfile, Specimen
from apex_mesh.common.envs.patience import Call, Patience
from apex_mesh.common.envs.task import TaskSpec
from apex_mesh.common.envs.worker import Worker

TRIES = 3
"""A simulator may fail now and then."""
MOST_STEPS, CAREFUL_STEPS = 400, 10
"""Those that are timed, at first and after a failure."""
FAILS = "A copy of the env failed while it was tried."
TESTS: dict[str, Call] = {"make_twin": "start", "play_beside_twin": "step", "close_twin": "start"}


class Findings(NamedTuple):
    """What the learner knows of an env before it trains."""

    task: TaskSpec
    profile: EnvProfile | None = None
    """None if it was not measured, or made no step."""
    needs_a_process: str | None = None
    """Why copies should not share one."""


def probe_task(settings: EnvSettings) -> TaskSpec:
    if settings.isolate:
        return probe(settings, measure=False).task
    with chdir(Path.cwd()), failures_of(settings.id), closing(make_env(settings)) as env:
        return TaskSpec.of(env)


def probe(
    settings: EnvSettings,
    measure: bool,
    hung_seconds: float | None = None,
    stop: Stop | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> Findings:
    """A fault in the steps is left for the actors to report, with their restarts.

    `meanwhile` is for a process that has just started, and loads torch while the worker is busy.
    """
    found: dict[str, Any] = {}
    for attempt in range(TRIES):
        calls: list[tuple[Any, ...]] = [("task",)]
        if measure:
            calls += [("first_step",), ("profile", CAREFUL_STEPS if attempt else MOST_STEPS)]
            calls += [] if attempt else [(test,) for test in TESTS]
        with closing(Worker(Specimen, settings, fork=bool(meanwhile and not attempt))) as worker:
            for call in calls:
                worker.ask(*call)
            if meanwhile and not attempt:
                meanwhile()
            try:
                _listen(worker, [name for name, *_ in calls], found, hung_seconds, attempt, stop)
                break
            except EnvFailure as failure:
                waited_long = failure.kind == "hung" and not (hung_seconds or "first_step" in found)
                if waited_long or ("task" not in found and attempt + 1 == TRIES):
                    raise
                found.setdefault("reason", FAILS)
                if "profile" in found:
                    break
    return Findings(TaskSpec.from_data(found["task"]), found.get("profile"), found.get("reason"))


def _listen(
    worker: Worker,
    calls: list[str],
    found: dict[str, Any],
    hung_seconds: float | None,
    attempt: int,
    stop: Stop | None,
) -> None:
    """Adds each answer to `found`, so that a failure loses none of the earlier ones."""
    patience = Patience(hung_seconds)
    found["task"] = worker.answer_within(patience.limit("start"), stop)
    with suppress(ConfigError):
        for name in calls[1:]:
            answer = worker.answer_within(patience.limit(TESTS.get(name, "step"), attempt), stop)
            if name == "first_step":
                patience.note("step", answer)
            if answer:
                found.setdefault("reason" if name in TESTS else name, answer)
