"""`apex train --listen`: where other machines reach the run, its password, and how they join."""

import os
import secrets
import shlex
import socket
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from apex_mesh.common.base.errors import ConfigError, read_text
from apex_mesh.common.base.options import Address

VARIABLE, PASSWORD_FILE = "APEX_REDIS_PASSWORD", "~/.config/apex-mesh/password"


@dataclass(frozen=True)
class Listener:
    """An address of this machine that is free, and the password that guards it."""

    host: str
    """As other machines are to name it."""
    interface: str
    port: int
    password: str = field(repr=False)

    def invitation(self, run: str, imports: list[str]) -> str:
        """The password itself stays out, since this may end up in a log."""
        words = ["apex-actor", f"--redis-host={self.host}", f"--redis-port={self.port}", *imports]
        command = shlex.join(words + [f"--run={run}"] * (run != Address.run))
        if os.environ.get(VARIABLE):
            return f"To join, run this on another machine that has the same {VARIABLE}:\n{command}"
        return (
            f"To join, run this on another machine that has a copy of {PASSWORD_FILE}:\n"
            f'{VARIABLE}="$(cat {PASSWORD_FILE})" {command}'
        )


def listen_at(place: str) -> Listener:
    """From HOST:PORT. The port 0 takes any that is free."""
    host = port = None
    with suppress(ValueError):
        parts = urlsplit(f"//{place}")
        host, port = parts.hostname, parts.port
    if not host or port is None or "@" in place or "/" in place:
        raise ConfigError(f"--listen takes HOST:PORT, such as 0.0.0.0:6380, and not {place!r}.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as trial:
            interface, port = trial.getsockname()[:2]
    except OSError as error:
        raise ConfigError(f"Cannot listen on {place}: {error.strerror}.") from None
    everywhere = ip_address(interface).is_unspecified
    return Listener(socket.gethostname() if everywhere else host, interface, port, password())


def password() -> str:
    """The user's own, or else one that is made once, so that a resumed run keeps its actors."""
    if given := os.environ.get(VARIABLE):
        return given
    if not (path := Path(PASSWORD_FILE).expanduser()).exists():
        _make_password(path)
    if not (stored := read_text(path, 1024).rstrip("\n")):  # as the shell reads it
        raise ConfigError(f"{path} is empty. Delete it, or set {VARIABLE}.")
    return stored


def _make_password(path: Path) -> None:
    """Of two runs that start together, the first decides."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_hex(24), file=draft, flush=True)
            path.hardlink_to(draft.name)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Set {VARIABLE}.") from None
