"""`[actions]`: how often and how far an action may change. Exports do the same in tensors."""

import numpy as np

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import ActionSettings
from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.action_values import ActionValues

ROUNDING = 2.0**-22
"""The share by which float32 could carry a move past its limit."""


class ActionRules:
    """The rules for one action space, as arrays over its `ActionValues`."""

    def __init__(self, settings: ActionSettings, values: ActionValues) -> None:
        self.values, self.hold, count = values, settings.hold, values.continuous
        parts, limits = len(values.layout.sizes), settings.max_change
        if limits is not None and not (count and np.size(limits) in (1, count)):
            raise ConfigError(
                f"actions.max_change is for the entries of a Box, and {values.layout.space} has "
                f"{count}. Give one number, or one for each."
            )
        if settings.min_dwell > 1 and not parts:
            raise ConfigError("actions.min_dwell is for discrete choices, and this env has none.")
        self.most = np.full(count + parts, np.inf)
        self.most[:count] = np.inf if limits is None else limits
        if (self.most[values.whole] < 1).any():
            raise ConfigError("With actions.max_change below 1, a whole number could never move.")
        self.dwell = np.repeat([1, settings.min_dwell], [count, parts])
        self.locks_choices = bool(parts) and max(self.hold, settings.min_dwell) > 1
        self.shown = np.flatnonzero(np.append(self.dwell, self.hold) > 1)
        """Those of a `Guard`'s waits that are ever above 0, which the policy sees."""


class Guard:
    """Owns one episode's last action, and its waits. Whoever steps the env calls it."""

    def __init__(self, rules: ActionRules) -> None:
        self._rules, self._last = rules, np.zeros(0)
        self._waits = np.zeros(len(rules.dwell) + 1)
        """The steps until each entry may change, and until the next decision."""

    @property
    def features(self) -> Array:
        shown: Array = self._waits[self._rules.shown]
        return shown

    @property
    def flags(self) -> Array:
        """The discrete choices that may come next, end to end."""
        values = self._rules.values
        flags: Array = ~self._locked[values.continuous :][values.layout.part_of]
        if len(self._last):
            flags[values.places(self._last)] = True
        return flags

    def allow(self, wanted: Array) -> Array:
        """The nearest action that keeps the rules. An episode's first is free."""
        rules, last, taken = self._rules, self._last, wanted
        if len(last):
            inexact = (rules.most * (1 - ROUNDING) - ROUNDING * abs(last)).clip(min=0)
            room = np.where(rules.values.whole, np.floor(rules.most), inexact)
            taken = np.where(self._locked, last, wanted.clip(last - room, last + room))
        changed = taken != last if len(last) else True
        waits = np.where(changed, rules.dwell, self._waits[:-1].clip(min=1)) - 1
        self._last, self._waits = taken, np.append(waits, (self._waits[-1] - 1) % rules.hold)
        return taken

    @property
    def _locked(self) -> Array:
        locked: Array = self._waits[:-1] + self._waits[-1] > 0
        return locked
