"""Reads and writes Minari datasets, which are named by their id or their folder."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from apex_mesh.common.base.errors import ConfigError, import_extra
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.runs.folder import writing
from apex_mesh.common.spaces.masks import MASK, find_mask
from apex_mesh.common.spaces.structure import leaves_of, members_of, nested, parts_of
from apex_mesh.common.spaces.task import TaskSpec

log = logging.getLogger(__name__)
MOST_BYTES = 2**31
"""Of a dataset's rows, before images are compressed."""
_ID = re.compile(r"([\w-]+/)*[\w-]+-v\d+")


def _minari() -> Any:
    for module in "h5py", "PIL", "minari":
        minari = import_extra(module, '"minari[hdf5]" pillow', "A dataset")
    return minari


def folder_of(name: str) -> Path:
    """A name of the form `group/name-v0` is an id, unless there is such a folder."""
    path = Path(name).expanduser()
    is_id = _ID.fullmatch(name) and not path.exists()
    return Path(_minari().storage.get_dataset_path(name)) if is_id else path


def read_dataset(name: str, task: TaskSpec) -> Iterator[Trajectory]:
    folder = folder_of(name)
    found = [path for path in (folder / "data", folder) if (path / "metadata.json").is_file()]
    if not found:
        raise ConfigError(f"There is no Minari dataset {name!r}: {folder} holds none.")
    try:
        dataset = _minari().MinariDataset(found[0])
        _require_same("observation", dataset.observation_space, task.observation_space, name)
        _require_same("action", dataset.action_space, task.action_space, name)
        size = dataset.total_steps * sum(column.nbytes for column in task.row_columns.values())
        if size > MOST_BYTES:
            sizes = f"{size / 2**30:.1f} GiB, and the limit is {MOST_BYTES // 2**30}"
            raise ConfigError(f"The dataset {name!r} would take {sizes}. Keep fewer episodes.")
        last = None
        for episode in dataset.iterate_episodes():
            if len(episode):
                yield (last := _trajectory(episode, task))
        if last and task.masked and find_mask(last.observations[0], {MASK: last.masks[0]}) is None:
            log.warning(
                "%r has no action masks, so in its steps every action counts as legal.", name
            )
    except (OSError, LookupError, ValueError, AssertionError, ImportError) as error:
        raise ConfigError(f"Cannot read the dataset {name!r}: {error!r}.") from None


def new_dataset(name: str, task: TaskSpec) -> Path:
    """Where it would be written. Nothing is ever written over."""
    _minari()
    for space in task.observation_space, task.action_space:
        _require_plain_keys(space)
    if (folder := folder_of(name)).exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise ConfigError(f"{folder} exists already. Record under another name.")
    return folder


def write_dataset(name: str, task: TaskSpec, trajectories: list[Trajectory]) -> None:
    minari, folder = _minari(), new_dataset(name, task)
    own_id = name if _ID.fullmatch(name) else re.sub(r"-v\d+$|[^\w-]", "", folder.name) + "-v0"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        storage = minari.dataset.minari_storage.MinariStorage.new(
            folder.absolute() / "data",
            task.observation_space,
            task.action_space,
            jpeg_encoding=False,
        )
        storage.update_metadata({"dataset_id": own_id, "minari_version": minari.__version__})
        storage.update_episodes(_buffer(episode, task) for episode in trajectories)


def _require_plain_keys(space: Space[Any]) -> None:
    for key, part in members_of(space).items():
        if isinstance(space, spaces.Dict) and (not isinstance(key, str) or "/" in key):
            raise ConfigError(f"A Minari dataset needs keys of text without '/', unlike {key!r}.")
        _require_plain_keys(part)


def _require_same(kind: str, theirs: Space[Any], ours: Space[Any], name: str) -> None:
    """Only the width of a number may differ."""

    def facts(leaf: Any) -> list[Any]:
        box = isinstance(leaf, spaces.Box)
        ends = ("low", "high") if box else ("start", "n", "nvec")
        with np.errstate(over="ignore"):
            limits = [np.float32(getattr(leaf, end, 0)).tolist() for end in ends]
        return [type(leaf), leaf.shape, limits]

    their_parts, our_parts = (dict(leaves_of(space, kind)) for space in (theirs, ours))
    for part in their_parts | our_parts:
        their, our = their_parts.get(part), our_parts.get(part)
        if their is None or our is None or facts(their) != facts(our):
            raise ConfigError(
                f"The dataset {name!r} does not fit the env: its {part} is "
                f"{'absent' if their is None else their}, and the env's is "
                f"{'absent' if our is None else our}."
            )


def _trajectory(episode: Any, task: TaskSpec) -> Trajectory:
    observations = _each_step(task.observation_space, episode.observations)
    masks = (episode.infos or {}).get(MASK, [])
    masks = list(masks) if len(masks) == len(observations) else [None] * len(observations)
    actions = _each_step(task.action_space, episode.actions)
    return Trajectory(observations, masks, actions, episode.rewards, episode.terminations)


def _each_step(space: Space[Any], batch: Any) -> list[Any]:
    """Minari keeps each array of a value as a column."""
    if not (members := members_of(space)):
        return list(batch)
    steps = zip(*(_each_step(part, batch[key]) for key, part in members.items()), strict=True)
    is_dict = isinstance(space, spaces.Dict)
    return [dict(zip(members, step, strict=True)) if is_dict else step for step in steps]


def _columns(space: Space[Any], values: list[Any]) -> Any:
    rows = ([np.asarray(a, leaf.dtype) for _, leaf, a in parts_of(space, v)] for v in values)
    return nested(space, map(np.stack, zip(*rows, strict=True)))


def _buffer(episode: Trajectory, task: TaskSpec) -> Any:
    timeouts = np.zeros(len(episode.rewards), bool)
    timeouts[-1] = not episode.terminations[-1]
    infos = None
    if any(mask is not None for mask in episode.masks):
        infos = {MASK: np.stack(list(map(task.actions.flags, episode.masks)))}
    return _minari().data_collector.EpisodeBuffer(
        observations=_columns(task.observation_space, episode.observations),
        actions=_columns(task.action_space, episode.actions),
        rewards=np.array(episode.rewards),
        terminations=np.array(episode.terminations),
        truncations=timeouts,
        infos=infos,
    )
