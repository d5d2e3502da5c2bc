"""Memory over half an hour with a full replay, and then for two minutes with a frozen learner.

The task is MinAtar's Breakout with two actors, and with saves and evaluations at their usual pace.
"""

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import click
from harness import Result, markdown
from live_run import Roles, wait_for

CAPACITY, FROZEN_SECONDS, EVERY_SECONDS = 100_000, 120, 10
TASK = "--env=MinAtar/Breakout-v1", f"--set=replay.capacity={CAPACITY}"


def soak(seconds: int) -> Result:
    """Resident megabytes of each process, every 10 s."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        run = Roles(stack, [f"--run-dir={folder}", *TASK], ["actor 1", "actor 2"])
        sizes = {name: [] for name in run.processes}

        def watch(duration: int) -> None:
            for _ in range(duration // EVERY_SECONDS):
                time.sleep(EVERY_SECONDS)
                for name, process in run.processes.items():
                    assert process.poll() is None, f"{name} has ended"
                    sizes[name].append(round(process.memory_info().rss / 1e6, 1))

        wait_for(lambda: run.status().env_steps > 2 * CAPACITY)
        watch(seconds)
        totals = run.status().model_dump(include={"env_steps", "updates"})
        run.processes["learner"].suspend()
        watch(FROZEN_SECONDS)
        return totals | {"queued": run.broker.queue_length(), "megabytes": sizes}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--minutes", default=30, type=click.IntRange(4))
def main(folder: Path, minutes: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    result, each = soak(60 * minutes), 60 // EVERY_SECONDS
    (folder / "soak.json").write_text(json.dumps(result) + "\n")
    shown = 1, minutes // 3, 2 * minutes // 3, minutes, minutes + 1, minutes + 2
    rows = (
        [name, *(f"{fmean(sizes[each * (minute - 1) : each * minute]):.1f}" for minute in shown)]
        for name, sizes in result.pop("megabytes").items()
    )
    heading = (f"Minute {m}" if m <= minutes else f"Frozen, minute {m - minutes}" for m in shown)
    print(f"{markdown(['Process, MB', *heading], rows)}\n\n{result}")


if __name__ == "__main__":
    main()
