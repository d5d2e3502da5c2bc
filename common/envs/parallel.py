"""PettingZoo's parallel envs, whose agents share one policy and may come and go."""

import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.controller import Controller
from apex_mesh.common.envs.gym_api import close_each, one_number
from apex_mesh.common.envs.interface import EnvBatch
from apex_mesh.common.envs.masks import find_mask
from apex_mesh.common.envs.tally import SUCCESS, add_step
from apex_mesh.common.envs.task import AGENT, LIVE, TaskSpec
from apex_mesh.common.protocol.wire import Array, Arrays


def is_parallel_env(env: object) -> bool:
    """Whoever has made one has imported PettingZoo."""
    return isinstance(env, getattr(sys.modules.get("pettingzoo"), "ParallelEnv", ()))


def shared_spaces(env: Any) -> tuple[Space[Any], Space[Any]]:
    if not getattr(env, "possible_agents", None):
        raise ConfigError("A PettingZoo env needs possible_agents, with every agent that may join.")
    first, *others = env.possible_agents
    for kind in "observation", "action":
        space_of = getattr(env, f"{kind}_space")
        if strays := [agent for agent in others if space_of(agent) != space_of(first)]:
            pad = "pad_observations_v0" if kind == "observation" else "pad_action_space_v0"
            raise ConfigError(
                f"The agents share one policy, but {first!r} has the {kind}s {space_of(first)} and "
                f"{strays[0]!r} has {space_of(strays[0])}. The wrapper supersuit:{pad} pads them."
            )
    return env.observation_space(first), env.action_space(first)


class Team:
    """Owns one parallel env, and knows which agents are under way and what each has last seen."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.seen: dict[Any, tuple[Any, dict[str, Any]]] = {}
        self.playing: list[Any] = []
        self.rewards: dict[Any, float] = {}
        self.terminal: dict[Any, bool] = {}
        """For each agent that the latest step has ended."""

    def reset(self, seed: int | None) -> None:
        self.rewards, self.terminal, self.playing = {}, {}, []
        observations, infos = self.env.reset(seed=seed)
        self._look(observations, infos, set())

    def step(self, moves: dict[Any, Any]) -> None:
        """One that leaves without a last observation counts as terminated: it has no value."""
        observations, rewards, terminal, timeout, infos = self.env.step(moves)
        self.rewards = {agent: one_number(reward) for agent, reward in rewards.items()}
        before = self.playing
        self._look(
            observations, infos, {a for flags in (terminal, timeout) for a in flags if flags[a]}
        )
        self.terminal = {
            agent: bool(terminal.get(agent) or agent not in observations)
            for agent in before
            if agent not in self.playing
        }

    def _look(self, observations: dict[Any, Any], infos: dict[Any, Any], done: set[Any]) -> None:
        self.seen |= {agent: (own, infos.get(agent, {})) for agent, own in observations.items()}
        self.playing = [agent for agent in self.env.agents if agent not in done]


class ParallelBatch(EnvBatch):
    """A copy's reward is the sum of its agents', and its episode lasts while any of them plays."""

    def __init__(self, envs: list[Any], task: TaskSpec, controller: str | None) -> None:
        super().__init__(len(envs))
        self._teams, self._task = [Team(env) for env in envs], task
        self._seats = {agent: seat for seat, agent in enumerate(envs[0].possible_agents)}
        self._controllers = [
            {
                agent: Controller(controller, task.action_space)
                for agent in self._seats
                if controller
            }
            for _ in envs
        ]

    def reset(self, seed: int) -> Arrays:
        step = self._task.blank_copies(self.size)
        for copy in range(self.size):
            self._restart(step, copy, seed + copy)
        return step

    def step(self, actions: Array, needed: Array | None = None) -> Arrays:
        step = self._task.blank_copies(self.size)
        for copy in range(self.size) if needed is None else np.flatnonzero(needed).tolist():
            if self._teams[copy].playing:
                self._advance(step, copy, actions[copy])
            else:
                self._restart(step, copy, None)
        return step

    def close(self) -> None:
        close_each(team.env for team in self._teams)

    def _restart(self, step: Arrays, copy: int, seed: int | None) -> None:
        self._teams[copy].reset(seed)
        step["first"][copy], self.tallies[copy] = True, {}
        self._write(step, copy, before=[])

    def _advance(self, step: Arrays, copy: int, actions: Array) -> None:
        team, rules = self._teams[copy], self._controllers[copy]
        chosen, before = self._task.actions.for_each_env(actions), team.playing
        team.step(
            {a: rules[a].act(*team.seen[a]) if rules else chosen[self._seats[a]] for a in before}
        )
        step["reward"][copy], step["last"][copy] = sum(team.rewards.values()), not team.playing
        infos = [team.seen[agent][1] for agent in before]
        for info in infos:
            add_step(self.tallies[copy], info)
        said = [info[SUCCESS] for info in infos if SUCCESS in info]
        self.successes[copy] = all(said) if said else None
        self._write(step, copy, before)

    def _write(self, step: Arrays, copy: int, before: list[Any]) -> None:
        team = self._teams[copy]
        rows = {name: step[AGENT + name][copy] for name in (*self._task.step_columns, LIVE)}
        for agent in [*team.playing, *team.terminal]:
            if (seat := self._seats.get(agent)) is None:
                raise ConfigError(f"The agent {agent!r} is not among the env's possible_agents.")
            rows[LIVE][seat], rows["first"][seat] = True, agent not in before
            if agent in before:
                rows["reward"][seat] = team.rewards.get(agent, 0)
                rows["last"][seat] = agent in team.terminal
                rows["terminal"][seat] = team.terminal.get(agent, False)
            elif rule := self._controllers[copy].get(agent):
                rule.reset()
            self._task.observe(rows, seat, *team.seen[agent])


class OneAgent(gym.Env[Any, Any]):
    """A parallel env as an ordinary one, to look at. It shows the first agent that is playing.

    The others act at random, unless `new_policy` is set: then it makes a policy for every agent.
    """

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = shared_spaces(env)
        self._team, self.task_facts = Team(env), {"agents": len(env.possible_agents)}
        self._actions = TaskSpec(self.observation_space, self.action_space).actions
        self.render_mode = getattr(env, "render_mode", None)
        self.metadata = {k: v for k, v in getattr(env, "metadata", {}).items() if k != "levels"}
        self.new_policy: Callable[[], Any] | None = None
        self._policies: dict[Any, Any] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._team.reset(seed)
        self._policies = {}
        return self._team.seen[self._team.playing[0]]

    def step(self, action: Any) -> Any:
        team, shown = self._team, self._team.playing[0]
        moves = {agent: self._move(agent) for agent in team.playing}
        team.step(moves if self.new_policy else moves | {shown: action})
        self._policies = {a: own for a, own in self._policies.items() if a in team.playing}
        observation, info = team.seen[team.playing[0] if team.playing else shown]
        return observation, sum(team.rewards.values()), not team.playing, False, info

    def render(self) -> Any:
        return self._team.env.render()

    def close(self) -> None:
        self._team.env.close()

    def _move(self, agent: Any) -> Any:
        seen = self._team.seen[agent]
        if self.new_policy is None:
            return self._actions.random(find_mask(*seen), self.np_random)
        if agent not in self._policies:
            self._policies[agent] = self.new_policy()
        return self._policies[agent].act(*seen, self._team.rewards.get(agent, 0.0))
