"""The options that say where plots go. This module imports nothing slow."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from apex_mesh.common.base.options import Command, option, with_options


@dataclass(frozen=True)
class Display:
    """The fields are the options, without `--visdom-`."""

    url: str | None
    host: str
    port: int
    assets: Path | None
    frame: bool

    def arguments(self) -> list[str]:
        places = {"url": self.url, "host": self.host, "port": self.port, "assets": self.assets}
        given = [f"--visdom-{name}={value}" for name, value in places.items() if value]
        return [*given, f"--visdom-frame={self.frame}"]


def _check_url(context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    if url and (urlsplit(url).scheme not in ("http", "https") or "@" in url):
        raise click.BadParameter("write it as http://HOST:PORT, without a login.")
    return url and url.rstrip("/")


def display_options(command: Command) -> Command:
    """Add the visdom options, and pass them on as `display`."""

    @functools.wraps(command)
    def with_display(**options: Any) -> Any:
        own = {name: options.pop(f"visdom_{name}") for name in Display.__annotations__}
        return command(display=Display(**own), **options)

    return with_options(
        with_display,
        option(
            "--visdom-url",
            metavar="URL",
            callback=_check_url,
            help="Feed this visdom server instead of starting one.",
        ),
        option("--visdom-host", default="127.0.0.1", help="The address to serve on (127.0.0.1)."),
        option(
            "--visdom-port",
            type=click.IntRange(1, 65535),
            default=8097,
            help="The port to serve on (8097).",
        ),
        option(
            "--visdom-assets",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            help="A folder with visdom's browser files, which are otherwise downloaded once.",
        ),
        option(
            "--visdom-frame",
            type=bool,
            default=True,
            help="Whether to play the newest weights in an env of the dashboard's own (true).",
        ),
    )
