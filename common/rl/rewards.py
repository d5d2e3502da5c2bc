"""The unit that agents learn rewards in, so that their settings suit any scale of reward.

It is the root mean square of the run's rewards that were not 0. Rewards are stored as they came and
divided when they are read, so the replay stays consistent as the unit settles.
"""

import numpy as np

from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.protocol.wire import Array, Arrays


def count_rewards(counters: Counters, rewards: Array) -> None:
    if count := np.count_nonzero(rewards):
        earlier = counters.nonzero_rewards
        squares = earlier * counters.reward_unit**2 + np.square(rewards, dtype=float).sum()
        counters.nonzero_rewards = earlier + int(count)
        counters.reward_unit = float(np.sqrt(squares / counters.nonzero_rewards))


def in_unit(rows: Arrays, unit: float) -> Arrays:
    if unit == 1:
        return rows
    return rows | {name: rows[name] / unit for name in rows.keys() & {"reward", "rewards"}}
