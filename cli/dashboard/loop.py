"""Reads a run's history from Redis, and redraws every pane from it.

Nothing is kept between two rounds, so the dashboard, visdom and the learner may each start late
or start again.
"""

import json
import logging
import re
import time
import urllib.request
from collections.abc import Collection
from contextlib import ExitStack, closing
from http.client import HTTPException
from typing import Any

from apex_mesh.cli.dashboard.options import Display
from apex_mesh.cli.dashboard.panes import frame_pane, plot_pane, plots_for
from apex_mesh.cli.dashboard.server import own_server
from apex_mesh.common.base.process import Stop, Stopped, Timer, background
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import History
from apex_mesh.common.protocol.wire import BadMessage

log = logging.getLogger(__name__)
ANSWER_SECONDS = 5.0


class Visdom:
    """visdom's own client has no time limit, so a hung server would hang it too."""

    def __init__(self, url: str, page: str) -> None:
        self._url, self._page, self._down = url, page, False
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(self, endpoint: str, message: dict[str, Any]) -> bool:
        # visdom 0.3 redraws a plot only when its version changes.
        body = json.dumps(
            message | {"eid": self._page, "version": time.time_ns() // 10**6}
        ).encode()
        try:
            self._opener.open(f"{self._url}/{endpoint}", body, ANSWER_SECONDS).close()
        except (OSError, HTTPException) as error:
            if not self._down:
                log.warning("visdom at %s does not answer (%s). Still trying.", self._url, error)
            self._down = True
        else:
            self._down = False
        return not self._down


class Dashboard:
    """Owns the page's windows. The main thread draws the plots, and another shows the frames."""

    def __init__(self, broker: Broker, visdom: Visdom, stop: Stop) -> None:
        self._broker, self._visdom, self._stop = broker, visdom, stop
        self._drawn: bytes | None = None
        self._windows: set[str] = set()
        self._refreshes, self._complaints = Timer(5.0), Timer(60.0, due_now=True)
        self._unplayable: str | None = None

    def draw(self) -> None:
        blob = self._broker.get("history")
        if blob is None or (blob == self._drawn and not self._refreshes.due()):
            return
        try:
            history = History.decode(blob, max_bytes=2**22)
        except BadMessage as error:
            if self._complaints.due():
                log.warning("Refused the run's history: %s.", error)
            return
        panes = [plot_pane(plot, history) for plot in plots_for(history)]
        if all(self._visdom.send("events", pane) for pane in panes):
            windows = {pane["win"] for pane in panes}
            for window in self._windows - windows:  # of an earlier run, with another agent
                self._visdom.send("close", {"win": window})
            self._drawn, self._windows = blob, windows

    def play(self, imports: Collection[str]) -> None:
        """Show frames until the spec changes."""
        signals = self._broker.signals()
        if self._drawn is None or not signals.plan or signals.plan == self._unplayable:
            return
        import torch

        from apex_mesh.cli.dashboard.player import FRAMES_PER_SECOND, Player
        from apex_mesh.common.runs.spec import fetch_spec

        torch.set_num_threads(1)
        try:
            if (spec := fetch_spec(self._broker)) is None:
                return
            with closing(Player(self._broker, spec, imports)) as player:
                while not self._stop.requested and self._broker.signals().plan == spec.id:
                    self._visdom.send("events", frame_pane(player.next_frame(), player.env_id))
                    self._stop.sleep(1 / FRAMES_PER_SECOND)
        except Stopped:
            raise
        except Exception as error:  # the env is the user's code, and the plots must go on
            self._unplayable = signals.plan
            log.info("There will be no live frame: %s", error)


def run_dashboard(broker: Broker, display: Display, imports: Collection[str], stop: Stop) -> None:
    with ExitStack() as stack:
        if display.url:  # it may show other runs, each on a page of its own
            server, url = None, display.url
            page = "apex-" + re.sub(r"[^A-Za-z0-9-]", "-", broker.run)
        else:
            server = stack.enter_context(own_server(display, stop))
            url, page = server.url, "main"
        log.info("The plots of run %r are at %s/env/%s", broker.run, url, page)
        dashboard = Dashboard(broker, Visdom(url, page), stop)
        if display.frame:
            stack.enter_context(background(lambda: dashboard.play(imports), stop, pause=1.0))
        while not stop.requested:
            if server:
                server.revive()
            dashboard.draw()
            stop.sleep(0.5)
