"""Faults that reach the user as one message and an exit status, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

from click import ClickException

NO_USE_STATUS = 78
"""An actor of `apex train` exits with it where starting it again would be of no use."""


class ConfigError(ClickException):
    """The command, its settings or the files that it names are wrong."""

    exit_code = 2


class Busy(ConfigError):
    """Another process has the run, and may be about to let go of it."""


class RunError(ClickException):
    """A well-formed command failed."""

    exit_code = 1


def diverged(symptom: str) -> RunError:
    return RunError(
        f"Training diverged: {symptom}. What was saved before is intact. Lower "
        "optimizer.learning_rate, or scale the env's rewards and observations."
    )


def unknown(kind: str, name: str, known: Iterable[str], nearest: int = 1) -> ConfigError:
    """The error for a name that does not exist, with the nearest that does."""
    by_lower_case = {choice.lower(): choice for choice in sorted(known)}
    if near := get_close_matches(name.lower(), by_lower_case, n=nearest):
        hint = f" Did you mean {' or '.join(repr(by_lower_case[own]) for own in near)}?"
    elif 0 < len(by_lower_case) <= 12:
        hint = f" Choose from: {', '.join(by_lower_case.values())}."
    else:
        hint = ""
    return ConfigError(f"Unknown {kind} {name!r}.{hint}")


def import_extra(module: str, packages: str, needed_by: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise ConfigError(f"{needed_by} needs {module}. Run: pip install {packages}") from None


def read_text(path: str | Path, most_bytes: int) -> str:
    """A user's text file."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(most_bytes + 1)
        if len(content) > most_bytes:
            raise ConfigError(f"{path} is larger than {most_bytes:,} bytes.")
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
