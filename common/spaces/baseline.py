"""A run's baseline, and a policy's action as a correction to it (Silver et al. 2018).

A correction has the form of any other action, so every agent and the replay treat it as one. A
Box's entry u in [-1, 1] adds span * sinh(reach * u): about one span is explored, and the whole
range is within reach. In a discrete part, choice 0 trades places with the baseline's, so it means
"follow".
"""

from typing import NamedTuple

import numpy as np

from apex_mesh.common.protocol.wire import Array
from apex_mesh.common.spaces.action_values import ActionValues
from apex_mesh.common.spaces.actions import Actions
from apex_mesh.common.spaces.numbered_actions import NumberedActions

WANDERING = 0.3
"""About the chance that an untrained policy overrides any of the baseline's discrete choices."""
MOST_SPANS = 1e6
"""A bound that is further away than this stands for none."""


class Baseline(NamedTuple):
    """What a policy has to beat: the user's controller, or else a constant action."""

    controller: str | None = None
    constant: list[float] | None = None
    """As `ActionValues`."""
    spans: list[float] | None = None
    """For each entry of a Box. None if the policy replaces the baseline and corrects nothing."""
    code: str = ""
    """A digest of the controller's module."""
    alone: bool = False
    """Whether the policy's action is ignored."""


class Correction:
    """Translates between a row's action and the env's, given the baseline's."""

    def __init__(self, actions: Actions, values: ActionValues, spans: list[float]) -> None:
        self._actions, self._values, self.spans = actions, values, np.array(spans, float)
        width = (values.high - values.low)[: values.continuous]
        self.reach = np.arcsinh(np.minimum(width / self.spans, MOST_SPANS)).clip(min=1)

    def apply(self, base: Array, action: Array) -> Array:
        """`base` and the result are `ActionValues`."""
        count, choices = self._values.continuous, self._choices(action)
        offsets = self.spans * np.sinh(self.reach * np.ravel(action)[:count])
        follows = base[count:]
        choices = np.where(choices == 0, follows, choices * (choices != follows))
        return self._values.held(np.concatenate([base[:count] + offsets, choices]))

    def mask(self, base: Array, flags: Array) -> Array:
        """From the env's flags, end to end, to those of the corrections."""
        first, follows, swapped = (
            self._values.layout.starts,
            self._values.places(base),
            flags.copy(),
        )
        swapped[first], swapped[follows] = flags[follows], flags[first]
        return swapped

    @property
    def prior(self) -> Array:
        """[choices]: the log-probability of each, before anything has been learned."""
        layout = self._values.layout
        sizes = layout.sizes[layout.part_of]
        overriding = WANDERING / max(1, len(layout.sizes)) * (sizes > 1)
        follows = np.isin(np.arange(len(sizes)), layout.starts)
        return np.log(np.where(follows, 1 - overriding, overriding / np.maximum(1, sizes - 1)))

    def _choices(self, action: Array) -> Array:
        if isinstance(numbered := self._actions, NumberedActions):
            parts = numbered.combinations
            return np.ravel(action) if parts is None else np.ravel(parts[action])
        layout = self._values.layout
        choices: Array = layout.places(action[None])[0] - layout.starts
        return choices
