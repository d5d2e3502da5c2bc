"""What the live policy does in some steps of random play, for an export to be held against."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from apex_mesh.cli.export.corrections import CONTROLLER_ACTION
from apex_mesh.common.envs.batch import RandomController
from apex_mesh.common.episodes.play import play, scoring_pool
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.policy import Policy
from apex_mesh.common.protocol.layout import Columns
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.spaces.masks import MASK, find_mask
from apex_mesh.common.spaces.structure import leaves_of, parts_of
from apex_mesh.common.spaces.task import TaskSpec

MOST_FAILURES, TOLERANCE = 3, 1e-4
Seen = tuple[Any, Any, float, bool]
"""A step's observation, mask, reward and whether it is a first."""


class LiveStep(NamedTuple):
    """One call of `Policy.act`."""

    first: bool
    inputs: Arrays
    """Of an export, without its state."""
    action: Array
    declined: int


def end_to_end(task: TaskSpec, action: Any) -> Array:
    return np.hstack([a.ravel() for _, _, a in parts_of(task.action_space, action)]).astype(float)


def tolerances(task: TaskSpec) -> Array:
    """Rounding may move a Box's entries by a little of their range."""
    return np.hstack(
        [
            TOLERANCE * (leaf.high.astype(float) - leaf.low).ravel()
            if isinstance(leaf, spaces.Box)
            else np.zeros(leaf.shape).ravel()
            for _, leaf in leaves_of(task.action_space)
        ]
    )


class _StandIn(RandomController):
    """It repeats its latest draw."""

    def __init__(self, task: TaskSpec) -> None:
        super().__init__(task, None)

    def draw(self, observation: Any, info: dict[str, Any]) -> Any:
        self._drawn = super().act(observation, info)
        return self._drawn

    def act(self, observation: Any, info: dict[str, Any]) -> Any:
        return self._drawn


def live_steps(agent: Agent[Any], columns: Columns, count: int) -> Iterator[LiveStep]:
    """A controller may need its env, so random actions stand in for the controller's."""
    task = TaskSpec.from_data(agent.task.to_data())
    task = replace(task, baseline=None, shows_action=False, clock=0, action_rules={})
    stand_in = _StandIn(task)
    policy = Policy(agent, controller=stand_in if agent.task.controller else None)
    rng = np.random.default_rng(0)  # the same draws as the policy's
    for observation, mask, reward, first in _with_faults(_seen_at_random(agent, count), agent):
        if first:
            policy.reset()
        task.observe(step := task.blank_step(1), 0, observation, info := {MASK: mask})
        given = {name: step[name][0] for name in step} | {"observation": step["obs"][0]}
        given["reward"] = np.array(reward)
        if agent.task.controller:
            given[CONTROLLER_ACTION] = end_to_end(task, stand_in.draw(observation, info))
        if task.masked:
            given[MASK] = task.actions.flags(find_mask(observation, info))
        if "noise" in columns:
            given["noise"] = rng.gumbel(size=columns["noise"].shape)
        inputs = {
            n: np.asarray(given[n], c.dtype).reshape(c.shape)
            for n, c in columns.items()
            if n in given
        }
        action = end_to_end(task, policy.act(observation, info, reward))
        yield LiveStep(first, inputs, action, policy.declined)


def _with_faults(seen: list[Seen], agent: Agent[Any]) -> list[Seen]:
    """Two readings near the end are spoiled, where there is a guard to try."""
    space = agent.task.observation_space
    if agent.input_range and isinstance(space, spaces.Box) and space.dtype.kind == "f":
        for place, value in (-10, 1e30), (-5, np.nan if agent.task.baseline else -1e30):
            (observation := np.array(seen[place][0])).flat[0] = value
            seen[place] = observation, *seen[place][1:]
    return seen


def _seen_at_random(agent: Agent[Any], count: int) -> list[Seen]:
    """An env that cannot be played, such as a producer's, gives draws from its space."""
    seen, recorded = list[Seen](), dict[int, Trajectory]()
    with closing(scoring_pool(agent.config, agent.task, 1)) as pool:
        for seed in range(count):
            if len(seen) < count and seed - len(recorded) < MOST_FAILURES:
                list(play(pool, RandomController, deque([seed]), count - len(seen), recorded))
            if own := recorded.get(seed):  # no policy acts on the last observation
                firsts = [True] + [False] * (len(own.rewards) - 1)
                seen += zip(own.observations, own.masks, [0.0, *own.rewards], firsts, strict=False)
    space, mask = agent.task.observation_space, agent.task.actions.flags(None)
    return seen + [
        (space.sample(), mask, 0.0, not seen and not n) for n in range(count - len(seen))
    ]
