"""The report's first sentences. They claim only what the intervals bear."""

from typing import Any

from apex_mesh.common.protocol.status import Score, figure, span


def verdict_on(result: dict[str, Any]) -> tuple[str, str]:
    """`good`, `open` or `bad`, and the text, for what `evaluate` returns."""
    ours, name = Score(**result), "controller" if "controller_score" in result else "baseline"
    mood, text = _on_the_return(result, ours)
    if result["baseline"]:
        mood, text = "bad", f"No policy has beaten the {name}, so that is what this run hands over."
    broken = [found for found in ours.constraints if found.outcome == "is broken"]
    if broken:
        values = ", and ".join(f"{each.constraint}, at {figure(each.value)}" for each in broken)
        return "bad", f"This policy breaks {values}. {text.replace('is better', 'scores more')}"
    if unproven := [found.constraint for found in ours.constraints if not found.holds]:
        doubt = f"These episodes do not prove that it meets {' or '.join(unproven)}."
        return mood.replace("good", "open"), f"{text} {doubt}"
    its = Score(**result.get("controller_score", result))
    if theirs := [found.constraint for found in its.constraints if found.outcome == "is broken"]:
        lead = (
            f"The policy meets every constraint, and the controller breaks {' and '.join(theirs)}."
        )
        text = text.replace("is worse than", "scores less than")
        return "good" if ours.failures <= its.failures else mood, f"{lead} {text}"
    return mood, text + " It meets every constraint." * bool(ours.constraints)


def _on_the_return(result: dict[str, Any], ours: Score) -> tuple[str, str]:
    if "controller_score" not in result:
        return "open", f"The policy scores {ours}. It had no controller to be compared with."
    its, interval = Score(**result["controller_score"]), result["difference_interval"]
    lead = f"{figure(abs(result['difference']), '.3g')} an episode"
    if cut := ours.cut_at or its.cut_at:
        lead = f"{figure(abs(result['difference']), '.3g')} over an episode's first {cut:,} steps"
    if interval is None:
        side = "ahead of" if result["difference"] > 0 else "behind"
        return (
            "open",
            f"The policy is {side} the controller by {lead}, but one episode is no proof.",
        )
    if interval[1] < 0:
        return "bad", f"The policy is worse than the controller, by {lead}."
    if interval[0] <= 0:
        return "open", f"The episodes show no difference from the controller: {span(interval)}."
    if ours.failures > its.failures:
        return "bad", f"The policy scores more, by {lead}, but the simulator fails more often."
    return "good", f"The policy is better than the controller, by {lead}."
