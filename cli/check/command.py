"""Puts the trial and the advice together as a report."""

import shlex
from contextlib import closing
from math import ceil, inf
from typing import Any

from pydantic import BaseModel

from apex_mesh.cli.check.advice import acting_seconds, learner_appetite, suggest_settings
from apex_mesh.cli.check.trial import play_at_random
from apex_mesh.common.agents import agent_class, agents_for
from apex_mesh.common.base.tables import merge, nest
from apex_mesh.common.envs.isolated import open_env
from apex_mesh.learner.job import asked_settings, fresh_config, meet_env
from apex_mesh.learner.options import Request
from apex_mesh.replay.footprint import describe_need

MOST_SECONDS = 10
NONE_ENDED = "none ended. If they never do, set evaluation.max_steps to the length to be scored"


class Report(BaseModel):
    """What `apex check` prints."""

    env: str
    observation_space: str
    action_space: str
    masked: bool
    isolated: bool
    steps: int
    episodes: int
    steps_per_second: float
    reward_range: tuple[float, float] | None
    faults: list[str]
    agent: str
    preset: str | None
    actors: int | None
    replay_memory: str | None
    command: str

    def lines(self) -> list[str]:
        rewards = "{:.4g} to {:.4g}".format(*self.reward_range) if self.reward_range else "none"
        length = self.episodes and f"of mean length {self.steps / self.episodes:,.0f}"
        fleet = f"{self.actors} would keep this machine's learner busy"
        rows: dict[str, Any] = {
            "Observations": self.observation_space,
            "Actions": self.action_space + ", masked" * self.masked,
            "Speed": f"{self.steps_per_second:,.1f} steps/s, at random up to step {self.steps:,}",
            "Episodes": length or NONE_ENDED,
            "Rewards": rewards,
            "Instances": self.isolated and "one per process, so each env gets its own",
            "Agent": f"{self.agent}, with the preset {self.preset}",
            "Actors": fleet if self.actors else "one for each spare core",
            "Full replay": self.replay_memory,
            "Faults": "\n".join(["", *self.faults]) if self.faults else "none",
            "Train with": not self.faults and self.command,
        }
        return [f"{name:14}{value}" for name, value in rows.items() if value]


def check_env(request: Request, steps: int, all_threads: int) -> Report:
    asked, task = meet_env(asked_settings(request))
    best_fit = agents_for(task.actions.kind)[0]
    config, task = fresh_config(merge(nest("agent.name", best_fit), asked), task)
    with closing(open_env(config.env)) as env:
        trial = play_at_random(env, task, steps, MOST_SECONDS)
    agent = agent_class(config.agent.name)(config, task)
    env_seconds = max(trial.seconds / max(1, trial.steps), 1e-9)
    step_seconds = env_seconds + acting_seconds(agent)
    appetite, layout = learner_appetite(agent, all_threads), agent.layout()
    length = trial.steps / trial.episodes if trial.episodes else inf
    settings = suggest_settings(config, step_seconds, length)
    words = ["apex", "train", "--env", config.env.id, "--agent", config.agent.name]
    words += ["--preset", request.flags["run.preset"]] if "run.preset" in request.flags else []
    words += ["--config", str(request.config_file)] if request.config_file else []
    for assignment in [*(f"{key}={n}" for key, n in settings.items()), *request.assignments]:
        words += ["--set", assignment]
    return Report(
        env=config.env.id,
        observation_space=" ".join(str(task.observation_space).split()),
        action_space=" ".join(str(task.action_space).split()),
        masked=task.masked,
        isolated=bool(config.env.isolate),
        steps=trial.steps,
        episodes=trial.episodes,
        steps_per_second=trial.steps and 1 / env_seconds,
        reward_range=(min(trial.rewards), max(trial.rewards)) if trial.rewards else None,
        faults=list(trial.faults.values()),
        agent=config.agent.name,
        preset=config.run.preset,
        actors=ceil(appetite * step_seconds) if appetite else None,
        replay_memory=None if layout.gradients else describe_need(layout, config.replay),
        command=shlex.join(words),
    )
