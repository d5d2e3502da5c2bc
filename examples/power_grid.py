"""A third-party simulator with a Dict action: Grid2Op's 14-bus power grid, through its own GymEnv.

pip install grid2op
apex train --env power_grid:grid --max-seconds 180 --run-dir runs/grid
apex eval runs/grid --controller power_grid:do_nothing --episodes 6
"""

import warnings
from typing import Any

import grid2op
import numpy as np
from grid2op.gym_compat import GymEnv


def grid(controls: list[str] | None = None) -> GymEnv:
    """With the three scenarios that ship with Grid2Op. `controls` keeps only those actions."""
    with warnings.catch_warnings(action="ignore"):  # that these are too few for real training
        env = GymEnv(grid2op.make("l2rpn_case14_sandbox", test=True))
    if controls:
        env.action_space = env.action_space.keep_only_attr(controls)
    return env


def do_nothing(observation: dict[str, np.ndarray], info: dict[str, Any]) -> dict[str, np.ndarray]:
    """Zeros leave the grid as it is, and a limit of 1 curtails nothing."""
    ends, lines, plants = (len(observation[name]) for name in ("topo_vect", "rho", "gen_p"))
    return {
        **dict.fromkeys(["change_bus", "set_bus"], np.zeros(ends)),
        **dict.fromkeys(["change_line_status", "set_line_status"], np.zeros(lines)),
        "curtail": np.ones(plants),
        "redispatch": np.zeros(plants),
    }
