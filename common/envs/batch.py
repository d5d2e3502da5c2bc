"""Some copies of an env that one process steps together."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from apex_mesh.common.envs.info_totals import SUCCESS, InfoTotals, add_step
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.input_range import InputRange
from apex_mesh.common.spaces.masks import find_mask
from apex_mesh.common.spaces.task import TaskSpec


class Controller(Protocol):
    """Lives beside a copy, sees just what the env returns, and acts in a policy's place."""

    def reset(self) -> None: ...

    def act(self, observation: Any, info: dict[str, Any]) -> Any: ...


Rule = Callable[[TaskSpec, Any], Controller]
"""Makes a controller for an env. It can be pickled, and equal ones make the same."""


class RandomController:
    """Takes uniform legal actions. The class itself is a `Rule`."""

    def __init__(self, task: TaskSpec, env: Any) -> None:
        self._actions, self._rng = task.actions, np.random.default_rng(0)

    def reset(self) -> None:
        """It keeps nothing of an episode."""

    def act(self, observation: Any, info: dict[str, Any]) -> Any:
        return self._actions.random(find_mask(observation, info), self._rng)


class Start(NamedTuple):
    """How an episode is to be played. Only single envs take a rule, or record."""

    seed: int | None = None
    rule: Rule | None = None
    record: bool = False
    repeated: bool = False
    """Whether it has failed before. A step that only seemed to hang then gets more time."""
    input_range: InputRange | None = None
    """Far outside it the policy declines, and any baseline acts in its place."""


@dataclass
class Notes:
    """What a copy has said in its episode so far, besides its rows."""

    info_totals: InfoTotals = field(default_factory=dict)
    success: bool | None = None
    declined: int = 0
    """The steps in which the policy has."""
    recorded: tuple[Any, Any, Any, dict[str, float]] | None = None
    """The newest action, observation, mask and numbers in `info`, in the env's own terms."""


class EnvBatch(ABC):
    """The step after an episode's last row resets that copy."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.levels: list[str | None] = [None] * size
        """Read at each copy's reset. None is the full task."""
        self.bounded_keys: list[str] = []
        self.notes = defaultdict[int, Notes](Notes)

    @abstractmethod
    def step(self, copies: Array, actions: Array, starts: dict[int, Start]) -> tuple[Array, Arrays]:
        """Those of `copies` that have moved, and new arrays with a row for each.

        `actions` covers the whole batch. A copy in `starts` begins an episode instead. A vector
        env's copies start together, from the first one's seed.
        """

    @abstractmethod
    def close(self) -> None: ...

    def note_info(self, copy: int, info: dict[str, Any], last: bool) -> None:
        if info:
            add_step((notes := self.notes[copy]).info_totals, info, self.bounded_keys)
            notes.success = bool(info[SUCCESS]) if last and SUCCESS in info else None
