"""A task's levels, and which of them to play. Results go up with experience, and the levels that
they have passed come down with the weights.
"""

from collections import defaultdict, deque
from collections.abc import Collection

from pydantic import TypeAdapter, ValidationError

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import CurriculumSettings
from apex_mesh.common.spaces.task import Levels

Results = dict[str, list[bool]]
"""For each level, whether its episodes succeeded."""


def checked_levels(declared: object) -> Levels:
    try:
        levels = TypeAdapter(Levels).validate_python(declared or {})
    except ValidationError:
        raise ConfigError(
            "The env's metadata['levels'] must map each level's name to a list of the names that "
            "it unlocks, as in {'easy': ['hard'], 'hard': []}."
        ) from None
    if strays := {name for names in levels.values() for name in names} - levels.keys():
        raise ConfigError(f"The env's metadata['levels'] unlocks {min(strays)!r}, but lacks it.")
    return levels


def unlocked(levels: Levels, passed: Collection[str]) -> list[str]:
    opened = {then for level in passed for then in levels.get(level, ())}
    return [level for rank, level in enumerate(levels) if rank == 0 or level in opened]


def frontier(levels: Levels, passed: Collection[str]) -> list[str]:
    """The unlocked levels that are not passed yet, or that lead no further."""
    names = unlocked(levels, passed)
    return [level for level in names if level not in passed or not levels[level]] or names


class CurriculumTracker:
    """Passes a level once enough of its latest episodes have succeeded."""

    def __init__(self, levels: Levels, settings: CurriculumSettings) -> None:
        self._levels, self._settings = levels, settings
        self._latest: dict[str, deque[bool]] = defaultdict(lambda: deque(maxlen=settings.episodes))

    def newly_passed(self, results: Results, passed: Collection[str]) -> tuple[str, ...]:
        sitting = [n for n in unlocked(self._levels, passed) if n in results and n not in passed]
        for level in sitting:
            self._latest[level].extend(results[level])
        return tuple(level for level in sitting if self._good_enough(self._latest[level]))

    def _good_enough(self, latest: deque[bool]) -> bool:
        return len(latest) == latest.maxlen and sum(latest) / len(latest) >= self._settings.success
