"""The CPU time of an update beside that of an earlier release, which is in another folder.

Both have the preset `vector`, one thread and the same batch. The share of the matrix rate is that
of this processor's float32 products of 128 by 128.
"""

import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import click
import torch
from harness import HERE, Result, Results, markdown, package, python
from torch.utils.flop_counter import FlopCounterMode

CASES = {"sac": "BipedalWalker-v3", "ppo": "LunarLander-v3", "apex": "LunarLander-v3"}
ROUNDS, CALLS = 7, 200


def milliseconds(work: Callable[[], object]) -> float:
    def one_round() -> float:
        started = time.thread_time()
        for _ in range(CALLS):
            work()
        return 1000 * (time.thread_time() - started) / CALLS

    return median(one_round() for _ in range(ROUNDS))


def measure(name: str) -> Result:
    """With whichever release is on the path, and that release's own aids for tests."""
    from apex_mesh.common.base.tables import flatten
    from apex_mesh.common.runs.presets import named_preset
    from apex_mesh.learner.training.updater import Updater
    from support import parts

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    preset = flatten(named_preset(name, "vector").settings)
    agent = parts.make_agent(
        CASES[name],
        f"agent.name={name}",
        *(f"{key}={json.dumps(value)}" for key, value in preset.items()),
    )
    buffer = parts.in_buffer(agent, parts.filled_replay(agent, 20).sample(0))
    agent.start_learning()
    updater, numbers = Updater(agent), count(3001)
    compiled, updater.compiled = getattr(updater, "compiled", None), None

    def update(number: int | None = None) -> None:
        updater.start(buffer, next(numbers) if number is None else number)
        list(updater.outcomes(leave=0))

    with FlopCounterMode(display=False) as flops:
        update(0), update(1)
    result = {"plain_ms": round(milliseconds(update), 3), "mflop": flops.get_total_flops() / 2e6}
    if compiled:
        compiled.order(buffer.batch, updater._metric_names)
        compiled.load()
        updater.compiled, square = compiled, torch.randn(2, 128, 128)
        result["compiled_ms"] = round(milliseconds(update), 3)
        result["most_gflops"] = round(4 * 128**3 / 1e6 / milliseconds(lambda: square @ square))
    return result


@click.command(help=__doc__)
@click.argument("earlier", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/updates.jsonl")
def main(earlier: Path, output: Path) -> None:
    def in_release(checkout: Path, name: str) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            environment = package(checkout, Path(folder))
            environment["PYTHONPATH"] += f":{checkout / 'tests'}"
            code = f"import json, updates; print(json.dumps(updates.measure({name!r})))"
            return dict(json.loads(python("-c", code, environment=environment).splitlines()[-1]))

    results, rows = Results(output), []
    for name in CASES:
        for release, checkout in ("earlier", earlier.absolute()), ("this", HERE.parent):
            results.ensure(partial(in_release, checkout, name), agent=name, release=release)
        before, now = results.having(agent=name)
        fast = now["compiled_ms"]
        shares = fast / before["plain_ms"], now["mflop"] / fast / now["most_gflops"]
        rows.append(
            [name, before["plain_ms"], now["plain_ms"], fast, *map("{:.0%}".format, shares)]
        )
    heading = "Earlier, ms", "Plain", "Compiled", "Of the earlier time", "Of the matrix rate"
    print(markdown(["Agent", *heading], rows))


if __name__ == "__main__":
    main()
