"""Looks at visdom as a user does."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

ASSETS = Path(sys.prefix, "visdom-assets")
"""`make test` fills it."""

_READ_PLOTS = """() => Object.fromEntries([...document.querySelectorAll('.window')].map(pane => [
    pane.querySelector('.bar').innerText.split('\\n').pop(),
    (pane.querySelector('.js-plotly-plot')?.calcdata ?? []).map(drawn => [
        drawn[0].trace.name,
        ...['x', 'y'].map(axis => drawn.map(point => point[axis]).filter(Number.isFinite)),
    ]),
]))"""


@contextmanager
def open_page(url, width=1600, height=900):
    def stay_here(route):
        local = urlsplit(route.request.url).netloc == urlsplit(url).netloc
        return route.continue_() if local else route.abort()

    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("google-chrome")
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.route("**/*", stay_here)
        page.goto(url, timeout=120_000)  # training competes for the cores
        yield page
        browser.close()


def read_plots(page):
    """For each pane's title, the x and y of each line by its name."""
    panes = page.evaluate(_READ_PLOTS)
    return {title: {name: (x, y) for name, x, y in lines} for title, lines in panes.items()}
