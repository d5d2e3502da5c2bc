"""A Redis server for one local run, on a unix socket that only this user can reach.

With --listen it also has a TCP port, and a password.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from apex_mesh.cli.children import Child
from apex_mesh.cli.listening import Listener
from apex_mesh.cli.supervision import Supervised
from apex_mesh.common.base.errors import ConfigError, RunError


def find_server() -> str:
    if server := shutil.which("redis-server") or shutil.which("valkey-server"):
        return server
    raise ConfigError(
        "Neither redis-server nor valkey-server is on the PATH. Install one, for example with "
        "`sudo apt-get install redis-server` or `brew install redis`."
    )


def _access(listener: Listener | None) -> str:
    """Who joins gets the run's keys, and no command that reaches this machine's files."""
    if listener is None:
        return "port 0\n"
    digest = hashlib.sha256(os.fsencode(listener.password)).hexdigest()
    user = f"user default on #{digest} ~apex:* +@all -@dangerous"
    return f"bind {listener.interface}\nport {listener.port}\n{user}\n"


def _start(socket: Path, settings: Path) -> Child:
    socket.unlink(missing_ok=True)  # a killed server leaves it
    options = [
        str(settings),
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
def private_redis(listener: Listener | None = None) -> Iterator[tuple[Supervised, str]]:
    """The running server and its URL."""
    # A socket's path may have about 100 bytes, and TMPDIR alone can be longer.
    with tempfile.TemporaryDirectory(prefix="apex-", dir="/tmp") as folder:
        socket, settings = Path(folder, "redis.sock"), Path(folder, "redis.conf")
        settings.write_text(_access(listener))
        with closing(Supervised("Redis", lambda: _start(socket, settings))) as server:
            yield server, f"unix://{socket}"
