"""What `apex check` says of an FMU that has no settings yet."""

from math import isfinite

import tomli_w

from apex_mesh.cli.score_table import aligned
from apex_mesh.common.envs.fmu.archive import read_description, unpacked
from apex_mesh.common.envs.fmu.env import experiment_of
from apex_mesh.common.envs.fmu.variables import Variable, Variables
from apex_mesh.common.protocol.status import printable

MOST_ROWS, USUAL_STEPS = 200, 200


def describe_fmu(path: str) -> str:
    variables = Variables(description := read_description(path))
    unpacked(path, description)
    listed = [
        own for kind in ("input", "output", "parameter", "local") for own in variables.of(kind)
    ]
    rows = [["Variable", "Causality", "Type", "Unit", "Least", "Most"]] + [
        [
            *map(printable, [own.name, own.causality, own.type, own.unit]),
            _end(own.low),
            _end(own.high),
        ]
        for own in listed[:MOST_ROWS]
    ]
    kind = "co-simulation" if description.coSimulation else "model exchange"
    return "\n".join(
        [
            printable(f"{path} is a unit of FMI {description.fmiVersion} for {kind}."),
            "",
            *aligned(rows),
            *[f"There are {len(listed) - MOST_ROWS:,} more."] * (len(listed) > MOST_ROWS),
            "",
            "Save this as a TOML file, check each line, and give it to --config:",
            "",
            _table(path, variables, *experiment_of(description)[1:]),
        ]
    )


def _end(value: float) -> str:
    return f"{value:g}" if isfinite(value) else ""


def _bounds(variable: Variable) -> list[float]:
    low = variable.low if isfinite(variable.low) else min(0, variable.high - 1)
    return [low, variable.high if isfinite(variable.high) else low + 1]


def _table(path: str, variables: Variables, step: float | None, duration: float | None) -> str:
    def line(key: str, value: object, remark: str = "") -> str:
        text = " ".join(own.strip() for own in tomli_w.dumps({key: value}).splitlines())
        return text.replace("[ ", "[").replace(", ]", "]") + f"  # {remark}" * bool(remark)

    outputs = [own.name for own in variables.of("output")]
    scores = [name for name in outputs if "reward" in name.lower()]
    scores += [f"-{name}" for name in outputs if "cost" in name.lower()] + outputs + [""]
    step = step or (duration or USUAL_STEPS) / USUAL_STEPS
    guessed = "The FMU gives no bounds, so these are a guess."
    return "\n".join(
        [
            *("[env]", line("id", path), "", "[fmu]"),
            line(
                "observations",
                [name for name in outputs if name != scores[0].lstrip("-")] or outputs,
            ),
            line("reward", scores[0], 'A variable, "-cost", or "module:function" of them all.'),
            line("step", step, "The seconds from one action to the next."),
            line("duration", duration or USUAL_STEPS * step),
            '# inputs = "weather.csv"  # Take its columns out of the actions below.',
            *("", "[fmu.actions]"),
            *(
                line(own.name, _bounds(own), guessed * (not isfinite(own.high - own.low)))
                for own in variables.of("input")
            ),
        ]
    )
