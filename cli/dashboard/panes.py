"""What visdom shows, as the messages that its server takes."""

import base64
import html
import io
from typing import Any, NamedTuple

import numpy as np

from apex_mesh.common.protocol.messages import History
from apex_mesh.common.protocol.wire import Array

Pane = dict[str, Any]
WIDTH, HEIGHT = 380, 250
CONSTRAINT_LINES = "value", "bound", "holds"
SOURCES = {"train": "training", "eval": "evaluation", "controller": "controller"}


class Plot(NamedTuple):
    """One window of the dashboard."""

    title: str
    lines: dict[str, str]
    """The label of each series."""
    right: str | None = None
    """A series that has an axis of its own."""
    from_zero: bool = True


def plots_for(history: History) -> list[Plot]:
    def under(prefix: str) -> dict[str, str]:
        return {n: n.removeprefix(prefix) for n in sorted(history.series) if n.startswith(prefix)}

    actors = {name: actor[:6] for name, actor in under("actor/").items()}

    def by_source(title: str, ending: str) -> Plot:
        lines = {f"{source}_{ending}": label for source, label in SOURCES.items()}
        if (controller := f"controller_{ending}") not in history.series:
            del lines[controller]
        return Plot(title, lines, from_zero=False)

    optional = (
        by_source("Return per step, as episodes were cut", "return_per_step"),
        Plot("Success", {"train_success": "training", "eval_success": "evaluation"}),
        Plot("Levels passed", {"levels_passed": "levels"}),
    )
    numbers = dict.fromkeys([*under("train_info/").values(), *under("eval_info/").values()])
    return [
        by_source("Return", "return"),
        *(
            Plot(
                text,
                {f"constraint/{text}/{line}": line for line in CONSTRAINT_LINES},
                f"constraint/{text}/holds",
                False,
            )
            for text in dict.fromkeys(n.rpartition("/")[0] for n in under("constraint/").values())
        ),
        Plot("Loss", {"agent/loss": "loss"}),
        Plot("Memory", {"replay_size": "transitions", "replay_bytes": "bytes"}, "replay_bytes"),
        Plot("Return per actor", actors, from_zero=False),
        Plot(
            "Speed",
            {"steps_per_second": "steps/s", "updates_per_second": "updates/s"},
            "updates_per_second",
        ),
        Plot("Weight lag, in updates", {"weight_lag": "lag"}),
        *(plot for plot in optional if plot.lines.keys() & history.series.keys()),
        *(by_source(": ".join(number.rsplit("/", 1)), f"info/{number}") for number in numbers),
        *(
            Plot(label.replace("_", " ").capitalize(), {name: label})
            for name, label in under("agent/").items()
            if label != "loss"
        ),
    ]


def plot_pane(plot: Plot, history: History) -> Pane:
    seconds, traces = history.series["train_seconds"], []
    for name, label in plot.lines.items():
        values = history.series.get(name, np.full_like(seconds, np.nan))
        known = np.isfinite(values) & np.isfinite(seconds)
        trace = {"type": "scatter", "mode": "lines", "name": html.escape(label)}
        axis = {"yaxis": "y2", "line": {"dash": "dot"}} if name == plot.right else {}
        traces.append(trace | axis | {"x": seconds[known].tolist(), "y": values[known].tolist()})
    scale: dict[str, Any] = {"exponentformat": "SI", "automargin": True, "zeroline": False}
    scale |= {"ticks": "outside", "tickcolor": "white", "ticklen": 3}
    scale |= {"rangemode": "tozero" if plot.from_zero else "normal"}
    layout: dict[str, Any] = {
        "margin": {"l": 40, "r": 15, "t": 15, "b": 25},
        "font": {"size": 11},
        "xaxis": {"ticksuffix": " s", "zeroline": False},
        "yaxis": scale,
        "showlegend": 1 < len(traces) <= 8,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "itemwidth": 30},
        "uirevision": "keeps the reader's zoom",
    }
    if plot.right:  # each axis takes the colour that Plotly gives its line
        own = {"overlaying": "y", "side": "right", "showgrid": False, "color": "#ff7f0e"}
        layout |= {"yaxis": scale | {"color": "#1f77b4"}, "yaxis2": scale | own}
    return _pane(plot.title, traces or [{"type": "scatter"}]) | {"layout": layout}


def frame_pane(frame: Array, env: str) -> Pane:
    from PIL import Image, ImageOps

    picture, file = Image.fromarray(frame).convert("RGB"), io.BytesIO()
    size = WIDTH, HEIGHT - 20
    ImageOps.pad(picture, size, color="white").save(file, "PNG", compress_level=1)
    source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return _pane(env, [{"type": "image", "content": {"src": source}}]) | {"win": "frame"}


def _pane(title: str, data: list[dict[str, Any]]) -> Pane:
    """visdom shows a title as plain text."""
    return {"win": title, "data": data, "opts": {"title": title, "width": WIDTH, "height": HEIGHT}}
