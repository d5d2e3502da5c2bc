"""What `apex eval` prints for people."""

from typing import Any

from apex_mesh.common.protocol.status import figure, span


def describe(score: dict[str, Any]) -> str:
    returns, interval, success = score["returns"], score["interval"], score["success_rate"]
    parts = [f"{score['env']}: mean return {score['mean_return']:.5g}"]
    if interval:
        parts.append("95% confidence interval {:.5g} to {:.5g}".format(*interval))
        parts.append(f"{len(returns)} episodes from {min(returns):.5g} to {max(returns):.5g}")
    parts.append(f"{score['mean_steps']:.4g} steps each")
    lines = [", ".join(parts + ([] if success is None else [f"{success:.1%} successful"]))]
    if score["info"] or "controller_return" in score:
        lines += ["", *aligned(_rows(score))]
    return "\n".join(lines + (["", _verdict(score)] if "controller_return" in score else []))


def aligned(rows: list[list[str]]) -> list[str]:
    """Names on the left and figures on the right. No line is ever wrapped or cut."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]


def _rows(score: dict[str, Any]) -> list[list[str]]:
    players = {"Policy": (score["mean_return"], score["info"])}
    if "controller_return" in score:
        players["Controller"] = score["controller_return"], score["controller_info"]
    returns, infos = zip(*players.values(), strict=True)
    rows = [["Per episode", *players], ["return", *map(figure, returns)]]
    for name in dict.fromkeys(name for info in infos for name in info):
        for kind in "sum", "mean", "last":
            rows.append([f"{name}, {kind}", *(figure(i.get(name, {}).get(kind)) for i in infos)])
    return rows


def _verdict(score: dict[str, Any]) -> str:
    interval = score["difference_interval"]
    text = f"Policy minus controller, on the same episodes: {figure(score['difference'])}"
    if interval is None:
        return f"{text}."
    winner = "The policy is better" if interval[0] > 0 else "The controller is better"
    outcome = "That shows no difference" if interval[0] <= 0 <= interval[1] else winner
    return f"{text}, 95% interval {span(interval)}. {outcome}."
