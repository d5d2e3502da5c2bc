"""What a simulator's failure is told as: the user's own frames, or the signal."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.protocol.wire import Arrays
from apex_mesh.common.spaces.task import TaskSpec

PLUMBING = "apex_mesh.", "gymnasium.core", "gymnasium.wrappers", "gymnasium.utils", "contextlib"
MOST_FRAMES = 12
LEAK = "leak"
"""The kind of failure with which a worker asks to be replaced. No action is to blame for it."""


class EnvFailure(RunError):
    """A copy has raised, died, hung or shown NaN. A new copy may do better."""

    def __init__(
        self, message: str, kind: str | None = None, refusal: ConfigError | None = None
    ) -> None:
        """Failures of one `kind` are worth showing only once."""
        super().__init__(message)
        self.kind = kind or message
        self.refusal = refusal
        """What to raise instead if it keeps coming back."""


class BrokenEnv(RunError):
    """New copies do no better."""


class ControllerFault(ConfigError):
    """Unlike a simulator's failure, it would not go away with a new copy."""


def require_finite_rows(step: Arrays, task: TaskSpec, env: str) -> Arrays:
    """A terminal observation is never valued, so an env that diverges may end on NaN."""
    for name, column in task.float_columns.items():
        if name not in step or column.is_finite(step[name]):
            continue
        if is_observation := name.endswith("obs"):
            whose = name.removesuffix("obs")
            step[name][step[whose + "terminal"] & step[whose + "last"]] = 0
        if not column.is_finite(step[name]):
            what = "showed an observation" if is_observation else "paid a reward"
            raise EnvFailure(f"{env} {what} that is NaN or infinite.")
    return step


def own_traceback(error: BaseException) -> str:
    """It starts where the user's code does."""
    frames = error.__traceback__
    while frames and frames.tb_next:
        if not frames.tb_frame.f_globals.get("__name__", "").startswith(PLUMBING):
            break
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames, -MOST_FRAMES)).rstrip()


@contextmanager
def failures_of(env: str) -> Iterator[None]:
    """For calls into an env. A `ConfigError` passes, as a new copy would not mend it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise as_failure(error, env) from None


def as_failure(error: BaseException, env: str) -> ConfigError | RunError:
    if isinstance(error, ConfigError | RunError):
        return error
    place = traceback.extract_tb(error.__traceback__)[-1]
    if isinstance(error, NotImplementedError) and place.name in ("step", "reset"):
        return ConfigError(
            f"{env} has spaces and no {place.name}, so it cannot be played here. Use "
            "load_policy in the program that has the simulator."
        )
    kind = f"{type(error).__name__} at {place.filename}:{place.lineno}"
    return EnvFailure(f"{env} raised:\n{own_traceback(error)}", kind)
