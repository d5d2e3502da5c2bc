"""Secrets among a run's settings: which they are, and how they are kept out of what is shown."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.tables import Tables

HIDDEN, FROM_ENV = "<secret>", "from_env"
_KEY = (
    r"token|pass(word|wd|phrase)|pwd|secrets?|credentials?|auth(orization)?"
    r"|(api|access|auth|secret|private|licen[cs]e)[_-]?key"
)
_SECRET_KEY = re.compile(rf"({_KEY})([_-]?v?\d+)?$", re.IGNORECASE)
_OPTION = rf"(?<!\S)--?(?!-|no-)[\w-]{{0,40}}({_KEY})"
_IN_TEXT = re.compile(
    r"(?P<before>://[^/\s:]*:(?!\d+/)|https?://(?=[^/\s:]+@))(?P<secret>\S+)(?=@)"
    rf"|(?P<key>({_KEY}) *= *|{_OPTION} +(?!--))(?P<value>[^&;\s]+)",
    re.IGNORECASE,
)
"""The password or token of a URL, or a parameter of a query, a connection string or a command."""
SHORTEST_SCRUBBED = 4


def masked(value: Any, is_secret: bool = False, variables_too: bool = False) -> Any:
    """Settings with every secret replaced. A short number, such as a `pad_token`, is none."""
    if _names_a_variable(value):
        return HIDDEN if variables_too else value
    if isinstance(value, dict):
        return {
            key: masked(item, is_secret or bool(_SECRET_KEY.search(key)), variables_too)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            masked(item, is_secret or _is_secret_option(before, item), variables_too)
            for before, item in pairwise([None, *value])
        ]
    is_long_number = type(value) is int and len(str(value)) >= SHORTEST_SCRUBBED
    if is_secret and ((isinstance(value, str) and value) or is_long_number):
        return HIDDEN
    if isinstance(value, str):
        return _IN_TEXT.sub(lambda found: (found["before"] or found["key"]) + HIDDEN, value)
    return value


def withheld(whole: Tables, shown: Tables) -> Tables:
    """What has to be laid over the masked settings to make them whole again."""
    return {
        key: withheld(value, shown[key]) if isinstance(value, dict) else value
        for key, value in whole.items()
        if value != shown[key]
    }


def scrubbed(text: str, settings: Any) -> str:
    """Without the secrets of these settings, wherever they stand in it."""
    for secret in sorted(_secrets(settings, masked(settings)), key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if len(secret) >= SHORTEST_SCRUBBED else text
    return text


def revealed(value: Any, name: str) -> Any:
    """Arguments as an env gets them, with what they name read from the environment."""
    if _names_a_variable(value):
        if (variable := value[FROM_ENV]) not in os.environ:
            raise ConfigError(
                f"{name} needs the environment variable {variable}, which is not set."
            )
        return os.environ[variable]
    if isinstance(value, dict):
        return {key: revealed(item, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [revealed(item, name) for item in value]
    if isinstance(value, str) and HIDDEN in value:
        raise ConfigError(f"{name} is a secret, which only the run's own folder has. Set it again.")
    return value


def _is_secret_option(word: Any, value: Any) -> bool:
    return bool(re.fullmatch(_OPTION, str(word), re.IGNORECASE)) and not str(value).startswith("--")


def _names_a_variable(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get(FROM_ENV), str)


def _secrets(whole: Any, shown: Any) -> Iterator[str]:
    if _names_a_variable(whole):
        yield os.environ.get(whole[FROM_ENV], "")
    elif isinstance(whole, dict | list):
        for key in whole if isinstance(whole, dict) else range(len(whole)):
            yield from _secrets(whole[key], shown[key])
    elif shown == HIDDEN:
        yield str(whole)
    elif whole != shown:
        yield from (found["secret"] or found["value"] for found in _IN_TEXT.finditer(whole))
