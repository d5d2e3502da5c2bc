"""A Redis server for one local run, on a unix socket that only this user can reach."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from apex_mesh.cli.children import Child
from apex_mesh.cli.supervision import Supervised
from apex_mesh.common.base.errors import ConfigError, RunError


def find_server() -> str:
    if server := shutil.which("redis-server") or shutil.which("valkey-server"):
        return server
    raise ConfigError(
        "Neither redis-server nor valkey-server is on the PATH. Install one, for example with "
        "`sudo apt-get install redis-server` or `brew install redis`."
    )


def _start(socket: Path) -> Child:
    socket.unlink(missing_ok=True)  # a killed server leaves it
    options = [
        "--port",
        "0",
        "--unixsocket",
        str(socket),
        "--dir",
        str(socket.parent),
        "--save",
        "",
    ]
    output: list[str] = []
    environment = os.environ | {"LC_ALL": "C"}  # it refuses a locale that is not installed
    server = Child([find_server(), *options, "--loglevel", "warning"], output.append, environment)
    while not socket.exists():
        if server.exit_status is not None:
            server.stop()
            raise RunError("Redis did not start:\n" + "\n".join(output))
        time.sleep(0.005)
    return server


@contextmanager
def private_redis() -> Iterator[tuple[Supervised, str]]:
    """The running server and its URL."""
    # A socket's path may have about 100 bytes, and TMPDIR alone can be longer.
    with tempfile.TemporaryDirectory(prefix="apex-", dir="/tmp") as folder:
        socket = Path(folder, "redis.sock")
        with closing(Supervised("Redis", lambda: _start(socket))) as server:
            yield server, f"unix://{socket}"
