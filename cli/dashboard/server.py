"""A visdom server as a child process. Run as a module, this is that child."""

import asyncio
import logging
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from apex_mesh.cli.children import Child, python_module
from apex_mesh.cli.dashboard.assets import build_site
from apex_mesh.cli.dashboard.options import Display
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.options import bracketed
from apex_mesh.common.base.process import Stop

log = logging.getLogger(__name__)
READY = "ready"


class Server:
    """Owns a visdom process. The dashboard's main thread calls it."""

    def __init__(self, display: Display, folder: Path, stop: Stop) -> None:
        self._place, self._stop = f"{display.host}:{display.port}", stop
        self._command = python_module(__name__, display.host, str(display.port), str(folder))
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(display.host, display.host)
        self.url = f"http://{bracketed(host)}:{display.port}"
        self._start()

    def _start(self) -> None:
        output: deque[str] = deque(maxlen=1)
        self.child = Child(self._command, output.append, grace=2)
        while READY not in output and not self._stop.requested:
            if self.child.exit_status is not None:
                self.child.stop()
                raise RunError(f"visdom cannot serve on {self._place}: {''.join(output)}")
            self._stop.sleep(0.05)

    def revive(self) -> None:
        if self.child.exit_status is not None and not self._stop.requested:
            log.warning("visdom has ended. Starting it again.")
            self.child.stop()
            self._start()


@contextmanager
def own_server(display: Display, stop: Stop) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="apex-visdom-") as folder:
        build_site(Path(folder, "static"), display.assets, stop)
        server = Server(display, Path(folder), stop)
        try:
            yield server
        finally:
            server.child.stop()


async def _serve(host: str, port: str, folder: str) -> None:
    """visdom's own start would download files, and take another port when this one is busy."""
    from visdom.server.app import Application, tornado_settings

    logging.disable(logging.CRITICAL)
    static = str(Path(folder, "static"))
    tornado_settings.update(static_path=static, template_path=static, autoreload=False)
    Application(port=int(port), base_url="", env_path=folder).listen(int(port), host)
    print(READY, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
