"""Real visdom, in a real browser."""

import json
import socket
import urllib.request

import numpy as np
import psutil
import pytest

from apex_mesh.cli.dashboard.panes import plot_pane, plots_for
from apex_mesh.common.protocol.messages import History
from support.browser import ASSETS, open_page, read_plots
from support.commands import free_port, is_running, read_metrics
from support.parts import wait_until


def points(page, title, line):
    return len(read_plots(page).get(title, {}).get(line, ([], []))[0])


def descendant(process, module):
    children = psutil.Process(process.pid).children(recursive=True)
    return next((c for c in children if is_running(c) and module in c.cmdline()), None)


def start_dashboard(commands, rig, *options, **variables):
    where = f"--redis-url={rig.address.url}", f"--run={rig.address.run}"
    process = commands.start("apex", "dashboard", *where, *options, **variables)
    wait_until(lambda: "are at" in process.output() or process.poll() is not None)
    return process


def test_plots_grow_and_training_outlasts_a_hung_or_killed_visdom(commands, tmp_path):
    def trains_on():
        goal = read_metrics(tmp_path / "run")[-1]["updates"] + 200
        wait_until(lambda: read_metrics(tmp_path / "run")[-1]["updates"] > goal)

    port = free_port()
    visdom = "--visdom", f"--visdom-port={port}", f"--visdom-assets={ASSETS}"
    train = commands.start("apex", "train", "--actors=1", "--run-dir=run", *visdom)
    wait_until(lambda: "are at" in train.output())
    with open_page(f"http://127.0.0.1:{port}") as page:
        for plot in ("Loss", "loss"), ("Memory", "transitions"), ("Memory", "bytes"):
            seen = wait_until(lambda: points(page, *plot))  # noqa: B023
            wait_until(lambda: points(page, *plot) > seen)  # noqa: B023
        assert 0 < max(read_plots(page)["Memory"]["transitions"][1]) <= 8000
        wait_until(lambda: "CartPole-v1" in read_plots(page))
        assert page.locator("img.content-image").evaluate("image => image.naturalWidth") > 0
        assert page.locator(".js-plotly-plot path.js-line").count() >= 8
        assert {"Return", "Return per actor", "Speed", "Grad norm"} <= read_plots(page).keys()

    server = descendant(train, "apex_mesh.cli.dashboard.server")
    server.suspend()
    wait_until(lambda: "does not answer" in train.output())
    trains_on()
    server.kill()
    wait_until(lambda: "Starting it again" in train.output())
    server = wait_until(lambda: descendant(train, "apex_mesh.cli.dashboard.server"))
    descendant(train, "dashboard").kill()
    trains_on()
    train.terminate()
    assert train.wait(60) == 0
    wait_until(lambda: not is_running(server))


def test_a_late_dashboard_shows_the_history_and_names_stay_text(commands, rig):
    markup = "<img src=x onerror=alert(1)><b>b</b>"
    seconds = np.arange(5.0)
    series = {"train_seconds": seconds, f"agent/{markup}": seconds, "actor/<b>b": seconds}
    series |= {"actor/other": seconds, "agent/loss": np.array([np.nan, 4, 3, 2, 1])}
    history = History(env="e", agent="a", series=series).encode()
    rig.broker.call(lambda client: client.set(rig.broker.key("history"), history))
    port = free_port()
    start_dashboard(commands, rig, f"--visdom-port={port}", f"--visdom-assets={ASSETS}")
    with open_page(f"http://127.0.0.1:{port}") as page:
        wait_until(
            lambda: points(
                page, markup.capitalize(), "&lt;img src=x onerror=alert(1)&gt;&lt;b&gt;b&lt;/b&gt;"
            )
        )
        assert read_plots(page)["Loss"]["loss"] == ([1, 2, 3, 4], [4, 3, 2, 1])
        assert page.locator(".legendtext", has_text="<b>b").count() == 1
        assert page.locator(".window img, .window b").count() == 0

    def pages():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/env_state", b"{}") as answer:
            return json.load(answer)

    start_dashboard(commands, rig, f"--visdom-url=http://127.0.0.1:{port}/")
    wait_until(lambda: f"apex-{rig.address.run}" in pages())

    busy = start_dashboard(commands, rig, f"--visdom-port={port}", f"--visdom-assets={ASSETS}")
    assert busy.wait(60) == 1
    assert f"127.0.0.1:{port}" in busy.output()


def test_without_browser_files_or_internet_the_page_says_so(commands, rig, tmp_path):
    with socket.socket() as refusing:  # bound but not listening, so no download leaves the machine
        refusing.bind(("127.0.0.1", 0))
        proxy, port = f"http://127.0.0.1:{refusing.getsockname()[1]}", free_port()
        offline = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        process = start_dashboard(commands, rig, f"--visdom-port={port}", HOME=tmp_path, **offline)
    assert "--visdom-assets" in process.output()
    with urllib.request.urlopen(f"http://127.0.0.1:{port}") as page:
        assert "--visdom-assets" in page.read().decode()


@pytest.mark.parametrize(
    ("option", "named"),
    [("--visdom-assets=.", "plotly"), ("--visdom-url=localhost:8097", "http://HOST:PORT")],
)
def test_a_bad_option_is_refused_before_training(commands, option, named):
    assert named in commands.run("apex", "train", "--visdom", option, expect=2)


def test_the_controller_has_a_curve_and_each_number_in_info_has_its_plots():
    figures = {
        "train_seconds": [0, 1],
        "controller_return": [6, 7],
        "eval_info/a/b/sum": [2, 3],
    }
    history = History(env="", agent="", series={n: np.array(v, float) for n, v in figures.items()})
    lines = {
        (plot.title, trace.get("name")): trace.get("y")
        for plot in plots_for(history)
        for trace in plot_pane(plot, history)["data"]
    }
    assert (lines["Return", "controller"], lines["a/b: sum", "evaluation"]) == ([6, 7], [2, 3])
