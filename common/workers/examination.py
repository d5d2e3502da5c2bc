"""Meets an env in a worker, and finds out what the learner needs to know of it."""

from collections.abc import Callable, Collection
from contextlib import closing, suppress
from typing import Any, NamedTuple

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.platforms import IS_LINUX, IS_UNIX
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.settings import ActionSettings, EnvSettings
from apex_mesh.common.base.sources import Digests
from apex_mesh.common.envs.failures import EnvFailure
from apex_mesh.common.envs.lookup import is_known
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.workers.crowding import Crowding, find_crowding
from apex_mesh.common.workers.measuring import EnvProfile, ExaminedEnv
from apex_mesh.common.workers.timeouts import Timeouts
from apex_mesh.common.workers.worker import Worker

TRIES = 3
"""A simulator may fail now and then."""
MOST_STEPS, CAREFUL_STEPS = 400, 10
"""Those that are timed, at first and after a failure."""
FAILS = "A copy of the env failed while it was tried."


class Findings(NamedTuple):
    """What the learner knows of an env before it trains."""

    task: TaskSpec
    code: Digests
    """Of the user's own modules that it has imported."""
    profile: EnvProfile | None = None
    """None if it was not measured, or made no step."""
    needs_a_process: str | None = None
    """Why copies should not share one."""
    crowding: Crowding | None = None
    repeats_itself: bool = False


def examine(
    settings: EnvSettings,
    measure: bool = False,
    hung_seconds: float | None = None,
    modules: Collection[str] = (),
    wanted: Callable[[EnvProfile], int] | None = None,
    actions: ActionSettings | None = None,
    stop: Stop | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> Findings:
    """A fault in the steps is left for the actors to report. `modules` count as the env's anyway.

    `wanted` says how many copies a run would make of an env that needs a process for each.
    `meanwhile` is for a process that has just started, and loads torch while the worker is busy.
    """
    if not IS_UNIX:
        with closing(env := ExaminedEnv(settings)):
            return Findings(TaskSpec.from_data(env.task(actions)), env.code(modules))
    found: dict[str, Any] = {}
    for attempt in range(TRIES):
        calls: dict[str, tuple[Any, ...]] = {"task": (actions,), "code": (modules,)}
        if measure:
            calls |= {"first_step": (), "profile": (CAREFUL_STEPS if attempt else MOST_STEPS,)}
            calls |= {"later_code": ()}
            calls |= {} if attempt else {"needs_a_process": (), "repeats_itself": ()}
        timeouts, early = Timeouts(hung_seconds), meanwhile if attempt == 0 else None
        with closing(Worker(ExaminedEnv, settings, fork=bool(early) and IS_LINUX)) as worker:
            for name, arguments in calls.items():
                worker.ask(name, *arguments)
            if early:
                early()
            try:
                found["task"] = worker.answer_within(timeouts.limit("start"), stop)
                with suppress(ConfigError):
                    for name in list(calls)[1:]:
                        found[name] = worker.answer_within(timeouts.limit("step", attempt), stop)
                        if name == "first_step":
                            timeouts.note("step", found[name])
                break
            except EnvFailure as failure:
                waited_long = failure.kind == "hung" and not (hung_seconds or "first_step" in found)
                if waited_long or ("task" not in found and attempt + 1 == TRIES):
                    raise
                found["needs_a_process"] = FAILS
                if "profile" in found:
                    break
    task, code = TaskSpec.from_data(found["task"]), found["code"] | found.get("later_code", {})
    profile, reason, crowding = found.get("profile"), found.get("needs_a_process"), None
    apart = profile and (profile.slow or reason or settings.isolate) and not task.vector_size
    if profile and apart and wanted and not is_known(settings) and (copies := wanted(profile)) > 1:
        crowding = find_crowding(settings, task, profile, found["first_step"], copies, stop)
    return Findings(task, code, profile, reason, crowding, found.get("repeats_itself", False))
