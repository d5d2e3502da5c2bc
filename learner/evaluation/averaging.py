"""A moving average of the weights.

Where actions differ little in value, each update's noise can flip the greedy policy. The average
of recent weights keeps what was learned and cancels much of that noise.
"""

import numpy as np

from apex_mesh.common.protocol.messages import Weights


class WeightAverage:
    """Owns the average. The periodic tasks call it."""

    def __init__(self, horizon: int, first: Weights, growth: float = 0.0) -> None:
        """It spans about `horizon` updates, or the share `growth` of all if that is more."""
        self._horizon, self._growth = horizon, growth
        self.weights = first

    def add(self, newest: Weights) -> None:
        if (passed := newest.updates - self.weights.updates) <= 0:
            return
        horizon = self._horizon and max(self._horizon, self._growth * newest.updates)
        share = passed / max(passed, min(horizon, newest.updates))
        if share < 1:
            old, mixed = self.weights.state_dict, dict(newest.state_dict)
            for name, array in newest.state_dict.items():
                if array.dtype.kind == "f":
                    mixed[name] = np.asarray(old[name] + share * (array - old[name]))
            newest = newest.model_copy(update={"state_dict": mixed})
        self.weights = newest
