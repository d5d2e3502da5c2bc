"""Puts the inspection and the choices that a run would make together as a report."""

import shlex
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from apex_mesh.cli.check.inspection import play_at_random
from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.credentials import scrubbed
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.envs.gym_api import EnvFault
from apex_mesh.common.runs.sizing import copies_per_actor
from apex_mesh.common.runs.validation import parse_identity
from apex_mesh.learner.configuration import actors_of, configure, survey
from apex_mesh.learner.options import FLAGS, Request
from apex_mesh.learner.reporting.announcements import (
    describe_adaptations,
    describe_choices,
    describe_isolation,
    describe_profile,
)
from apex_mesh.replay.footprint import describe_need

MOST_SECONDS = 10
NONE_ENDED = "none ended. If they never do, set evaluation.max_steps to the length to be scored"


class Report(BaseModel):
    """What `apex check` prints. An env that cannot even start has only its fault."""

    env: str
    observation_space: str | None = None
    action_space: str | None = None
    masked: bool = False
    isolated: bool = False
    steps: int = 0
    episodes: int = 0
    mean_episode_steps: float | None = None
    steps_per_second: float = 0.0
    reward_range: tuple[float, float] | None = None
    faults: list[str]
    warnings: list[str] = []
    agent: str | None = None
    preset: str | None = None
    actors: int = 0
    envs: int = 0
    choices: list[str] = []
    replay_memory: str | None = None
    command: str | None = None

    def lines(self) -> list[str]:
        if self.action_space is None:
            return [f"{'Env':14}{self.env}", "Faults", *self.faults]
        rewards = "{:.4g} to {:.4g}".format(*self.reward_range) if self.reward_range else "none"
        length = self.episodes and f"of mean length {self.mean_episode_steps:,.0f}"
        rows: dict[str, Any] = {
            "Observations": self.observation_space,
            "Actions": self.action_space + ", masked" * self.masked,
            "Speed": f"{self.steps_per_second:,.1f} steps/s, at random up to step {self.steps:,}",
            "Episodes": length or NONE_ENDED,
            "Rewards": rewards,
            "Agent": f"{self.agent}, with the preset {self.preset}",
            "Full replay": self.replay_memory,
            "Faults": "\n".join(["", *self.faults]) if self.faults else "none",
            "Warnings": self.warnings and "\n".join(["", *self.warnings]),
            "Train with": not self.faults and self.command,
        }
        lines = [f"{name:14}{value}" for name, value in rows.items() if value]
        return [
            *lines,
            "",
            "A run would choose as follows. The settings on the right change that.",
            *self.choices,
        ]


def check_env(request: Request, steps: int) -> Report:
    try:
        found = survey(replace(request, local=True), "default", resume=False)
    except (RunError, EnvFault) as error:
        name = parse_identity(request.tables()).env.id
        return Report(env=name, faults=[f"Before the first step: {error.message}"])
    config, task = configure(found)
    inspection = play_at_random(config, task, steps, MOST_SECONDS)
    if advice := describe_isolation(config, found):
        (inspection.warnings if config.env.isolate else inspection.faults)["isolation"] = advice
    layout, actors = (
        agent_class(config.agent.name)(config, task).layout(),
        actors_of(config, local=True),
    )
    words = ["apex", "train", "--env", config.env.id, "--agent", config.agent.name]
    for name in "preset", "envs", "actors":
        words += (
            [f"--{name}", str(request.flags[FLAGS[name]])] if FLAGS[name] in request.flags else []
        )
    words += ["--config", str(request.config_file)] if request.config_file else []
    for assignment in request.assignments:
        words += ["--set", assignment]
    choices = describe_choices(config, layout, local=True)
    if (profile := found.findings.profile) and profile.slow:
        choices.insert(0, describe_profile(profile))
    return Report(
        env=config.env.id,
        observation_space=" ".join(str(task.observation_space).split()),
        action_space=" ".join(str(task.action_space).split()),
        masked=task.masked,
        isolated=bool(config.env.isolate),
        steps=inspection.steps,
        episodes=inspection.episodes,
        mean_episode_steps=inspection.ended_steps / inspection.episodes
        if inspection.episodes
        else None,
        steps_per_second=inspection.steps / max(inspection.seconds, 1e-9),
        reward_range=(min(inspection.rewards), max(inspection.rewards))
        if inspection.rewards
        else None,
        faults=[scrubbed(fault, config.to_tables()) for fault in inspection.faults.values()],
        warnings=[*inspection.warnings.values(), *describe_adaptations(found)],
        agent=config.agent.name,
        preset=config.run.preset,
        actors=actors,
        envs=actors * copies_per_actor(config),
        choices=choices,
        replay_memory=describe_need(layout, config.replay) if layout.has_replay else None,
        command=shlex.join(scrubbed(word, config.to_tables()) for word in words),
    )
