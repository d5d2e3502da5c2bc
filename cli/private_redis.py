"""A Redis server for one local run, on a unix socket that only this user can reach."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from apex_mesh.cli.children import Child
from apex_mesh.common.errors import ConfigError, RunError


def find_server() -> str:
    if server := shutil.which("redis-server") or shutil.which("valkey-server"):
        return server
    raise ConfigError(
        "Neither redis-server nor valkey-server is on the PATH. Install one, for example with "
        "`sudo apt-get install redis-server` or `brew install redis`."
    )


@contextmanager
def private_redis() -> Iterator[tuple[Child, str]]:
    """The running server and its URL."""
    # A socket's path may have about 100 bytes, and TMPDIR alone can be longer.
    with tempfile.TemporaryDirectory(prefix="apex-", dir="/tmp") as folder:
        socket = Path(folder, "redis.sock")
        options = ["--port", "0", "--unixsocket", str(socket), "--dir", folder, "--save", ""]
        output: list[str] = []
        server = Child("Redis", [find_server(), *options, "--loglevel", "warning"], output.append)
        try:
            while not socket.exists():
                if server.exit_status is not None:
                    server.stop(grace=0)
                    raise RunError("Redis did not start:\n" + "\n".join(output))
                time.sleep(0.005)
            yield server, f"unix://{socket}"
        finally:
            server.stop(grace=5)
