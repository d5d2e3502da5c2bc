"""What `apex eval` prints for people."""

from typing import Any

from apex_mesh.common.protocol.status import KEPT_BASELINE, Score, figure, verdict


def describe(result: dict[str, Any]) -> str:
    players, returns = {"Policy": (ours := Score(**result))}, result["returns"]
    parts = [f"{result['env']}: mean return {ours}"]
    if ours.interval and not ours.cut_at:
        parts.append("95% confidence interval {:.5g} to {:.5g}".format(*ours.interval))
        parts.append(f"{len(returns)} episodes from {min(returns):.5g} to {max(returns):.5g}")
    parts.append(f"{ours.mean_steps:,.5g} steps each")
    parts += [] if ours.success_rate is None else [f"{ours.success_rate:.1%} successful"]
    last_words = []
    if "controller_score" in result:
        players["Controller"] = its = Score(**result["controller_score"])
        lead = result["difference"], result["difference_interval"]
        last_words = ["", verdict(*lead, more_failures=ours.failures > its.failures)]
    if result["baseline"]:
        last_words = ["", KEPT_BASELINE]
    table = ["", *aligned(_rows(players))] if ours.info or last_words else []
    return "\n".join([", ".join(parts), *table, *last_words])


def aligned(rows: list[list[str]]) -> list[str]:
    """Names on the left and figures on the right. No line is ever wrapped or cut."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]


def _rows(players: dict[str, Score]) -> list[list[str]]:
    infos = [score.info for score in players.values()]
    rows = [["Per episode", *players], ["return", *map(str, players.values())]]
    for name in dict.fromkeys(name for info in infos for name in info):
        for kind in "sum", "mean", "last":
            rows.append([f"{name}, {kind}", *(figure(i.get(name, {}).get(kind)) for i in infos)])
    return rows
