"""What `apex eval` prints for people."""

from typing import Any

from apex_mesh.common.base.constraints import STATISTICS, Constraint
from apex_mesh.common.protocol.status import KEPT_BASELINE, Score, figure, span, verdict


def describe(result: dict[str, Any]) -> str:
    ours, returns = Score(**result), result["returns"]
    parts = [f"{result['env']}: mean return {ours}"]
    if ours.interval and not ours.cut_at:
        parts.append("95% confidence interval {:.5g} to {:.5g}".format(*ours.interval))
        parts.append(f"{len(returns)} episodes from {min(returns):.5g} to {max(returns):.5g}")
    parts.append(f"{ours.mean_steps:,.5g} steps each")
    parts += [] if ours.success_rate is None else [f"{ours.success_rate:.1%} successful"]
    paragraphs, its = [", ".join(parts)], _controllers(result)
    paragraphs += ["\n".join(aligned(number_rows(result)))] * bool(ours.info or its)
    paragraphs += ["\n".join(aligned(constraint_rows(result)))] * bool(ours.constraints)
    paragraphs += [describe_guard(result)] * result["guarded"]
    if result["baseline"]:
        paragraphs.append(KEPT_BASELINE)
    elif its:
        lead = result["difference"], result["difference_interval"]
        broken = not ours.feasible and " But it is not shown to meet every constraint."
        paragraphs.append(
            verdict(*lead, more_failures=ours.failures > its.failures) + (broken or "")
        )
    return "\n\n".join(paragraphs)


def describe_guard(result: dict[str, Any]) -> str:
    steps = round(result["episodes"] * result["mean_steps"])
    if not result["declined"]:
        return f"The guard fired in none of the {steps:,} steps."
    return (
        f"The guard fired in {result['declined']:,} of the {steps:,} steps, whose observations lay "
        "far outside what training saw."
    )


def aligned(rows: list[list[str]]) -> list[str]:
    """Names on the left and figures on the right. No line is ever wrapped or cut."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]


def number_rows(result: dict[str, Any]) -> list[list[str]]:
    """A row for the return and for each number. Beside a controller, that has the statistic which a
    constraint bounds, or else the sum.
    """
    ours, its = Score(**result), _controllers(result)
    if its is None:
        rows = [
            ["Per episode", *STATISTICS],
            ["return", str(ours), figure(ours.return_per_step), ""],
        ]
        return rows + [
            [key, *(figure(own[s]) for s in STATISTICS)] for key, own in ours.info.items()
        ]
    lead = {"difference": result["difference"], "interval": result["difference_interval"]}
    rows = [["Per episode", "Policy", "Controller", "Change", "Difference, 95% interval"]]
    rows.append(["return", str(ours), str(its), *_change(lead, its.mean_return)])
    bounded = {
        c.key: c.statistic for c in (Constraint.parse(f.constraint) for f in ours.constraints)
    }
    for key in ours.info | its.info:
        statistic = bounded.get(key, "sum")
        our, their = (score.info.get(key, {}).get(statistic) for score in (ours, its))
        lead = result["info_differences"].get(key, {}).get(statistic)
        rows.append([f"{key}, {statistic}", figure(our), figure(their), *_change(lead, their)])
    return rows


def constraint_rows(result: dict[str, Any]) -> list[list[str]]:
    its = _controllers(result)
    rows = [["Constraint", "Policy", "95% interval", "", *["Controller", ""] * bool(its)]]
    for place, our in enumerate(Score(**result).constraints):
        theirs = [figure((their := its.constraints[place]).value), their.outcome] if its else []
        rows.append([our.constraint, figure(our.value), span(our.interval), our.outcome, *theirs])
    return rows


def _controllers(result: dict[str, Any]) -> Score | None:
    return Score(**result["controller_score"]) if "controller_score" in result else None


def _change(lead: dict[str, Any] | None, theirs: float | None) -> list[str]:
    if lead is None:
        return ["-", "-"]
    return [f"{lead['difference'] / abs(theirs):+.1%}" if theirs else "-", span(lead["interval"])]
