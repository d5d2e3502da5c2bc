"""The third-party simulators that have been tried, as their users would name them."""

from typing import NamedTuple


class Simulator(NamedTuple):
    package: str
    env: str
    seconds: int
    episodes: int
    """Fresh ones, which score the result."""
    peers: tuple[str, ...]
    wrappers: tuple[object, ...] = ()

    kwargs: dict[str, object] | None = None
    rule: str | None = None
    """A controller that is scored on the same episodes, and plays no part in training."""

    def settings(self) -> dict[str, object]:
        return {"id": self.env, "wrappers": list(self.wrappers), "kwargs": self.kwargs or {}}


LIMIT = {"id": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 500}}
DISCRETE = "sb3-ppo", "sb3-dqn"
# SB3 takes no Dict actions.
GRID = Simulator("grid2op", "power_grid:grid", 120, 3, (), rule="power_grid:do_nothing")
SIMULATORS = {
    "minigrid": Simulator(
        "minigrid",
        "minigrid:MiniGrid-DoorKey-5x5-v0",
        180,
        100,
        DISCRETE,
        ("minigrid.wrappers:ImgObsWrapper",),
    ),
    "highway": Simulator("highway_env", "highway_env:highway-fast-v0", 300, 50, DISCRETE),
    "spread": Simulator("mpe2", "mpe2.simple_spread_v4:parallel_env", 120, 200, ("sb3-ppo",)),
    "motor": Simulator(
        "gym_electric_motor",
        "gym_electric_motor:Cont-CC-PermExDc-v0",
        60,
        20,
        ("sb3-ppo", "sb3-sac"),
        (LIMIT,),
    ),
    "junction": Simulator("sumo_rl", "junction:junction", 120, 10, DISCRETE),
    "grid": GRID,
    "grid-power": GRID._replace(kwargs={"controls": ["curtail", "redispatch"]}),
}
