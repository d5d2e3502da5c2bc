"""The path-finding task of Ma, Luo and Ma 2021, as a Gymnasium env for a team."""

from typing import Annotated, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pydantic import Field, PositiveInt, validate_call

from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.tasks.path_finding import movingai, rules
from apex_mesh.common.tasks.path_finding.instances import (
    Instance,
    place_team,
    random_instance,
    with_margin,
)
from apex_mesh.common.tasks.path_finding.picture import picture

FIRST_SIZE, SIZE_STEP = 10, 5
LEVEL_DENSITIES = 0.0, 0.33, 0.5
"""The least, the likeliest and the most, of a triangular distribution."""
Map = str | list[str] | None
Scenario = str | list[tuple[int, int, int, int]] | None


class PathFinding(gym.Env[Any, Array]):
    """A level has fewer agents or a smaller map than the full task. Its spare slots are absent."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    @validate_call
    def __init__(
        self,
        agents: Annotated[int, Field(ge=1, le=256)] = 8,
        size: Annotated[int, Field(ge=2, le=movingai.MOST_SIDE)] = 20,
        density: Annotated[float, Field(ge=0, lt=1)] = 0.3,
        max_steps: PositiveInt = 256,
        map: Map = None,
        scenario: Scenario = None,
        step_reward: float = -0.075,
        blocked_reward: float = -0.5,
        finish_reward: float = 3.0,
        progress_reward: float = 0.0,
        render_mode: str | None = None,
        offsets: bool = False,
    ) -> None:
        self._agents, self._size, self._density, self._max_steps = agents, size, density, max_steps
        self._rewards = step_reward, blocked_reward, finish_reward, progress_reward
        self.render_mode = render_mode
        given: dict[str, Any] = {"map": map, "scenario": scenario} | self.read_files(map, scenario)
        self._map = None if map is None else with_margin(movingai.walls_of(given["map"]))
        self._trips = None if scenario is None else self._checked_trips(given["scenario"])
        self.observation_space = spaces.Dict(
            views=spaces.Box(0, 1, (agents, 6, rules.VIEW, rules.VIEW), np.bool_),
            present=spaces.Box(0, 1, (agents,), np.bool_),
            neighbours=spaces.Box(0, agents - 1, (agents, rules.HEARD), np.int16),
        )
        if offsets:
            shape = agents, rules.HEARD, 2
            self.observation_space["offsets"] = spaces.Box(
                -rules.SIGHT, rules.SIGHT, shape, np.int16
            )
        self._shows_offsets = offsets
        self.action_space = spaces.MultiDiscrete([len(rules.MOVES)] * agents)
        self._set_levels([*range(FIRST_SIZE, size, SIZE_STEP), size] if map is None else [0])
        self.reset()  # so that a team that does not fit is refused here

    @staticmethod
    def read_files(map: Map = None, scenario: Scenario = None, **_: Any) -> dict[str, Any]:
        read: dict[str, Any] = {}
        if isinstance(map, str):
            map = read["map"] = movingai.read_map(map)
        if isinstance(scenario, str) and map:
            read["scenario"] = movingai.read_scenario(scenario, movingai.walls_of(map))
        return read

    def _checked_trips(self, scenario: list[list[int]]) -> Array:
        """The starts and the goals, as [2, agents, 2]."""
        if self._map is None:
            raise ValueError("a scenario needs its map")
        if len(scenario) < self._agents:
            raise ValueError(f"the scenario has {len(scenario)} agents, not {self._agents}")
        trips = np.reshape(scenario[: self._agents], (-1, 2, 2))[..., ::-1] + rules.SIGHT
        for number, (start, goal) in enumerate(trips, 1):
            inside = (trips[number - 1] >= 0).all() and (trips[number - 1] < self._map.shape).all()
            if not inside or self._map[*start] or self._map[*goal]:
                raise ValueError(f"agent {number} of the scenario starts or ends in a wall")
            if rules.distances(self._map, *goal)[*start] == rules.UNREACHABLE:
                raise ValueError(f"agent {number} of the scenario has no way to its goal")
        if any(len(np.unique(ends, axis=0)) < self._agents for ends in trips.swapaxes(0, 1)):
            raise ValueError("two agents of the scenario share a start or a goal")
        return np.ascontiguousarray(trips.swapaxes(0, 1))

    def _set_levels(self, sizes: list[int]) -> None:
        """A level unlocks the one with an agent more, and the one with the next larger map."""
        names = {
            (team, rank): f"team of {team}" + f" on {size}x{size}" * bool(size)
            for team in range(1, self._agents + 1)
            for rank, size in enumerate(sizes)
        }
        self._level_shapes = {name: (team, sizes[rank]) for (team, rank), name in names.items()}
        levels = {
            name: [names[then] for then in ((team + 1, rank), (team, rank + 1)) if then in names]
            for (team, rank), name in names.items()
        }
        self.metadata = self.metadata | {"levels": levels}

    def _draw(self, level: str | None) -> Instance:
        rng, (agents, size), density = self.np_random, (self._agents, self._size), self._density
        if level is not None:
            (agents, size), density = self._level_shapes[level], rng.triangular(*LEVEL_DENSITIES)
        if self._map is None:
            return random_instance(size, density, agents, rng)
        if self._trips is not None:
            return Instance(self._map, *self._trips[:, :agents])
        if (instance := place_team(self._map, agents, rng)) is None:
            raise ValueError(f"{agents} agents do not fit on this map")
        return instance

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Arrays, Arrays]:
        super().reset(seed=seed)
        self.walls, self.places, self.goals = self._draw((options or {}).get("level"))
        self._distances = np.stack([rules.distances(self.walls, *goal) for goal in self.goals])
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        step_reward, blocked_reward, finish_reward, progress_reward = self._rewards
        team, to_go = len(self.places), self._to_go()
        action = np.asarray(action)[:team]
        wanted, order = self.places + rules.MOVES[action], self.np_random.permutation(team)
        blocked = rules.blocked_moves(self.walls, self.places, wanted, order)
        self.places = np.where(blocked[:, None], self.places, wanted)
        self._steps += 1
        left = self._to_go()
        finished, rewards = not left.any(), np.zeros(self._agents, np.float32)
        usual = np.where(blocked, blocked_reward, step_reward * ((left > 0) | (action > 0)))
        rewards[:team] = finish_reward if finished else usual
        score = float(rewards.sum()) / team
        rewards[:team] += progress_reward * (to_go - left)  # learned from, but not scored
        timeout = not finished and self._steps >= self._max_steps
        info = {"rewards": rewards, "is_success": finished}
        return self._observe(), score, finished, timeout, info

    def _to_go(self) -> Array:
        return np.asarray(self._distances[np.arange(len(self.places)), *self.places.T])

    def _observe(self) -> Arrays:
        slots = np.arange(self._agents, dtype=np.int16)
        views = np.zeros((self._agents, 6, rules.VIEW, rules.VIEW), bool)
        neighbours = slots[:, None].repeat(rules.HEARD, 1)  # its own number stands for nobody
        rules.look(self.walls, self._distances, self.places, views, neighbours)
        seen = {
            "views": views,
            "present": slots < (team := len(self.places)),
            "neighbours": neighbours,
        }
        if self._shows_offsets:
            seen["offsets"] = np.zeros((*neighbours.shape, 2), np.int16)
            seen["offsets"][:team] = self.places[neighbours[:team]] - self.places[:, None]
        return seen

    def render(self) -> Any:
        margin = rules.SIGHT
        walls = self.walls[margin:-margin, margin:-margin]
        return picture(walls, self.places - margin, self.goals - margin)
