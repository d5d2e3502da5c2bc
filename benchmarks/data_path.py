"""The way from an actor to a batch, and that of the weights back: speed, size and scale.

Each result is saved as it comes, and a second call goes on where the first stopped.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import crowd
import fleet_load
import replay_speed
import snapshot_cost
import torch
from harness import Result, Results, markdown

GAMES = "Pong", "Ms Pac-Man"
PARTS: dict[str, tuple[Callable[[str, Path], Result], tuple[str, ...]]] = {
    "sampling": (replay_speed.sampling, ("8 floats", *GAMES)),
    "ingest": (replay_speed.ingest, ("8 floats", *GAMES)),
    "publishing": (replay_speed.publishing, ("Pong",)),
    "memory": (fleet_load.memory, GAMES),
    "load": (fleet_load.learning_under_load, ("Pong",)),
    "scaling": (fleet_load.scaling, ("5 ms a step",)),
    "crowd": (crowd.crowd, tuple(crowd.ACTORS_ON_A_MACHINE)),
    "snapshot": (snapshot_cost.snapshot, ("Pong",)),
}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), default=list(PARTS))
def main(folder: Path, parts: list[str]) -> None:
    torch.set_num_threads(1)
    results = Results(folder / "data_path.jsonl")
    for part in parts:
        measure, tasks = PARTS[part]
        for task in tasks:
            results.ensure(partial(measure, task, folder), part=part, task=task)
        _, _, *names = (runs := results.having(part=part))[0]
        rows = ([run["task"], *(f"{run[name]:,}" for name in names)] for run in runs)
        print(f"{part}\n\n{markdown(['Task', *names], rows)}\n")


if __name__ == "__main__":
    main()
