import gymnasium as gym
import numpy as np
from gymnasium import spaces

SCOUT, RUNNER, APPROACH = 0, 1, 2


class Corridor(gym.Env):
    """A runner walks up to a fork, and one of its two corridors is blocked. Only a scout can see
    which, and the runner hears it only at the start. Taking the open one pays 1, so a team that
    cannot talk scores 0.5.

    A view is a line of 3 cells. Its channels are: I am the scout, the blocked side, and the fork.
    """

    observation_space = spaces.Dict(
        views=spaces.Box(0, 1, (2, 3, 1, 3), np.bool_),
        present=spaces.MultiBinary(2),
        neighbours=spaces.Box(0, 1, (2, 1), np.int16),
        offsets=spaces.Box(-1, 1, (2, 1, 2), np.int16),
    )
    action_space = spaces.MultiDiscrete([2, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.blocked, self.steps = self.np_random.integers(2), 0
        return self.observe(), {}

    def step(self, action):
        at_fork, self.steps = self.steps == APPROACH, self.steps + 1
        return self.observe(), float(at_fork and action[RUNNER] != self.blocked), at_fork, False, {}

    def observe(self):
        views = np.zeros((2, 3, 1, 3), bool)
        views[SCOUT, 0] = views[SCOUT, 1, 0, 2 * self.blocked] = True
        views[RUNNER, 2] = self.steps == APPROACH
        neighbours = [[RUNNER], [SCOUT]] if self.steps == 0 else [[SCOUT], [RUNNER]]
        offsets = [[[0, 1]], [[0, -1]]]
        return {"views": views, "present": [1, 1], "neighbours": neighbours, "offsets": offsets}
