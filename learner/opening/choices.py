"""What a new run takes from its first steps: a baseline, a discount, and what the policy sees."""

from contextlib import closing
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

from apex_mesh.common.agents import agent_class
from apex_mesh.common.base.process import Stop
from apex_mesh.common.base.settings import Config
from apex_mesh.common.base.sources import digest_of
from apex_mesh.common.base.tables import Tables, flatten, merge, nest
from apex_mesh.common.envs.controller import is_for_bare_env
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.spaces.baseline import Baseline
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.learner.configuration import Survey
from apex_mesh.learner.opening.memory import frames_needed, is_sluggish
from apex_mesh.learner.opening.search import Search
from apex_mesh.learner.opening.trials import Trial, Trials

FEWEST_STEPS = 60
"""A search for a constant needs this many."""
LOWEST_DISCOUNT, HORIZONS = 0.95, 5
"""The discount looks ahead a fifth of an episode (Hansen et al. 2024)."""
SLUGGISH_RETURNS = 0.4
"""Where actions show late, returns span this share of the discount's horizon."""
RECENCY, SHORT_EPISODE = 3, 1000
"""The first, clumsy steps would go on setting the values' scale. They can be forgotten where
episodes are so short that the latest steps cover every part of one."""
CHOSEN = (
    *("agent.gamma", "agent.n_step", "agent.sluggish"),
    *("network.frames", "network.changes", "replay.recency", "replay.max_samples_per_insert"),
)


class Opening(NamedTuple):
    """The run's task, with its baseline."""

    task: TaskSpec
    settings: Tables
    """Those that were chosen, of which the user has set none."""
    spent: Counters
    measured: tuple[str, ...] = ()
    """The names of those that could have been chosen."""


def open_run(config: Config[Any], task: TaskSpec, found: Survey, stop: Stop | None) -> Opening:
    """A controller is the baseline of any run. The rest is for the general presets on vectors."""
    if found.saved is not None:
        return Opening(task, {}, Counters())
    name = config.run.controller
    usable = name and not (task.agents or task.actions.kind == "team" or is_for_bare_env(name))
    controller = Baseline(name, code=digest_of(name)) if name and usable else None
    if not task.correction:
        task = replace(task, baseline=controller)
    if not ((profile := found.findings.profile) and _may_choose(config, task)):
        return Opening(task, {}, Counters())
    with closing(trials := Trials(config, task, stop)):
        search, baseline = Search(trials, task, profile.seconds), controller
        if name and controller:
            baseline = search.around(name)._replace(code=controller.code)
        elif trials.budget >= FEWEST_STEPS and not name:
            baseline = search.constant()
        if not task.time_limit:
            search.see_an_end(baseline)
    length, asked = _episode_length(trials.played, task.time_limit), flatten(found.asked)
    gamma = round(max(LOWEST_DISCOUNT, 1 - HORIZONS / length), 4)
    chosen: dict[str, Any] = {"agent.gamma": gamma} if gamma < config.agent.gamma else {}
    if not (getattr(config.agent, "memory", 0) or "network.frames" in asked):
        frames = frames_needed(noisy := [trial.steps for trial in search.noisy], task)
        chosen |= {"network.frames": frames, "network.changes": True} if frames > 1 else {}
        if baseline and baseline.spans is not None and hasattr(config.agent, "sluggish"):
            chosen |= _for_sac(task, noisy, min(gamma, config.agent.gamma), length, frames)
    settings = merge({}, *(nest(key, value) for key, value in chosen.items() if key not in asked))
    shows_action = task.shows_action or "network.frames" in chosen
    clock = 0 if config.run.demonstrations else _fixed_horizon(trials.played)  # a log has none
    task = replace(task, baseline=baseline, shows_action=shows_action, clock=clock)
    return Opening(task, settings, trials.spent, tuple(k for k in CHOSEN if k not in asked))


def _may_choose(config: Config[Any], task: TaskSpec) -> bool:
    """A dataset, a first policy and a user's network all presume the env's own terms."""
    run, network = config.run, config.network
    has_dataset = run.demonstrations and not (run.has_a_log and run.controller)
    presumed = has_dataset or run.init_from or network.custom or network.convolutions
    general = config.run.preset == task.with_parts().kind == "vector"
    single = not (task.agents or task.vector_size)
    return general and single and agent_class(config.agent.name).corrects and not presumed


def _for_sac(
    task: TaskSpec, noisy: list[Trajectory], gamma: float, length: float, frames: int
) -> dict[str, Any]:
    """For its corrections, whose noise spoils returns of more steps than they need."""
    if task.values.continuous and is_sluggish(noisy, task):
        n_step = max(1, round(SLUGGISH_RETURNS / max(0.01, 1 - gamma)))
        # Long returns overlap, so spare updates would learn the few that differ by heart.
        return {"agent.sluggish": True, "agent.n_step": n_step, "replay.max_samples_per_insert": 0}
    recent = {"replay.recency": RECENCY} if length <= SHORT_EPISODE else {}
    return recent | ({"agent.n_step": 1} if frames == 1 else {})


def _fixed_horizon(played: list[Trial]) -> int:
    """The step at which every episode terminates, or 0. The time is then a part of the state,
    which it is not before a truncation (Pardo et al. 2018).
    """
    whole = [trial for trial in played if trial.episode.ending == "whole"]
    longest = max((trial.episode.steps for trial in played), default=0)
    alike = all(trial.stopped and trial.episode.steps == longest for trial in whole)
    return longest if len(whole) > 1 and alike and longest > 1 else 0


def _episode_length(played: list[Trial], time_limit: int) -> float:
    timed_out = [trial.episode.steps for trial in played if trial.timed_out]
    return max([time_limit, *timed_out]) or _fixed_horizon(played) or inf
