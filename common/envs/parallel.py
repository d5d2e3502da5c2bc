"""PettingZoo's parallel envs, whose agents share one policy and may come and go."""

import sys
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym
from gymnasium import Space

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.envs.batch import Start
from apex_mesh.common.envs.gym_api import one_number
from apex_mesh.common.envs.info_totals import SUCCESS
from apex_mesh.common.envs.loop import LoopBatch
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.spaces.masks import MASK, find_mask
from apex_mesh.common.spaces.task import AGENT, LIVE, TaskSpec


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


class ParallelBatch(LoopBatch):
    """A copy's reward is the sum of its agents', and its episode lasts while any of them plays."""

    def __init__(
        self, envs: list[Any], task: TaskSpec, make_anew: Callable[[], Any] | None = None
    ) -> None:
        super().__init__(envs, task, make_anew)
        self._teams: dict[int, Team] = {}
        self._seats = {agent: seat for seat, agent in enumerate(envs[0].possible_agents)}

    def _moves(self, actions: Array) -> list[Any]:
        return [self._task.actions.for_each_env(own) for own in actions]

    def _reset(self, rows: Arrays, place: int, copy: int, start: Start) -> None:
        self._teams[copy] = Team(self.envs[copy])
        self._teams[copy].reset(start.seed)
        self._write(rows, place, copy, start, before=[])

    def _step(self, rows: Arrays, place: int, copy: int, start: Start, move: Any) -> bool:
        team, before = self._teams[copy], self._teams[copy].playing
        if rule := start.rule:
            team.step({a: self._controller(rule, copy, a).act(*team.seen[a]) for a in before})
        else:
            team.step({agent: move[self._seats[agent]] for agent in before})
        rows["reward"][place], infos = sum(team.rewards.values()), [team.seen[a][1] for a in before]
        for info in infos:
            self.note_info(copy, info, last=False)
        if not team.playing and (said := [info[SUCCESS] for info in infos if SUCCESS in info]):
            self.notes[copy].success = all(said)
        self._write(rows, place, copy, start, before)
        return not team.playing

    def _write(self, step: Arrays, place: int, copy: int, start: Start, before: list[Any]) -> None:
        team = self._teams[copy]
        rows = {name: step[AGENT + name][place] for name in (*self._task.step_columns, LIVE)}
        for agent in [*team.playing, *team.terminal]:
            if (seat := self._seats.get(agent)) is None:
                raise ConfigError(f"The agent {agent!r} is not among the env's possible_agents.")
            rows[LIVE][seat], rows["first"][seat] = True, agent not in before
            if agent in before:
                rows["reward"][seat] = team.rewards.get(agent, 0)
                rows["last"][seat] = agent in team.terminal
                rows["terminal"][seat] = team.terminal.get(agent, False)
            elif start.rule:
                self._controller(start.rule, copy, agent).reset()
            self._task.observe(rows, seat, *team.seen[agent])
        if start.record:
            observation, info = team.seen[(team.playing or before)[0]]
            self.notes[copy].recorded = deepcopy((None, observation, info.get(MASK), {}))


class OneAgent(gym.Env[Any, Any]):
    """A parallel env as an ordinary one, to examine. It shows the first agent that is playing, and
    the others act at random.
    """

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = shared_spaces(env)
        self._team, self.task_facts = Team(env), {"agents": len(env.possible_agents)}
        self._actions = TaskSpec(self.observation_space, self.action_space).actions

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._team.reset(seed)
        return self._team.seen[self._team.playing[0]]

    def step(self, action: Any) -> Any:
        team, (shown, *others) = self._team, self._team.playing
        moves = {a: self._actions.random(find_mask(*team.seen[a]), self.np_random) for a in others}
        team.step({shown: action} | moves)
        observation, info = team.seen[team.playing[0] if team.playing else shown]
        return observation, sum(team.rewards.values()), not team.playing, False, info

    def close(self) -> None:
        self._team.env.close()
