"""Every step of some scored episodes, as a table that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.runs.folder import write_atomically
from apex_mesh.common.spaces.names import numbers_of
from apex_mesh.common.spaces.task import TaskSpec


def write_trace(
    path: Path, task: TaskSpec, players: Mapping[str, Mapping[int, Trajectory]]
) -> None:
    """A row has what was seen, what was done, and what came of it.

    Each name follows a word of ours, so that no cell begins as a formula does.
    """
    played = [each for episodes in players.values() for each in episodes.values()]
    keys = list(dict.fromkeys(key for each in played for info in each.infos for key in info))
    heading = ["player", "seed", "step"]
    heading += [f"observation: {name}" for name in task.names("observation")]
    heading += [f"action: {name}" for name in task.names("action")]
    table = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    table.writerow([*heading, "reward", *(f"info: {key}" for key in keys)])
    for player, episodes in players.items():
        for seed, own in sorted(episodes.items()):
            steps = zip(own.observations, own.actions, own.rewards, own.infos, strict=False)
            for number, (seen, action, reward, info) in enumerate(steps):
                row = (
                    *numbers_of(task.observation_space, seen),
                    *numbers_of(task.action_space, action),
                )
                table.writerow([player, seed, number, *row, reward, *map(info.get, keys)])
    write_atomically(path, text.getvalue().encode("utf-8-sig"))
