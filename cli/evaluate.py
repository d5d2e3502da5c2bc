"""`apex eval`, and `evaluate` for programs."""

import sys
from collections.abc import Callable, Mapping
from contextlib import chdir, closing
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

from apex_mesh.cli.video import film
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.estimates import confidence_interval
from apex_mesh.common.base.modules import import_name
from apex_mesh.common.base.settings import EnvSettings, EvaluationSettings
from apex_mesh.common.base.tables import Tables, merge, nest
from apex_mesh.common.envs.batch import LoopBatch
from apex_mesh.common.envs.controller import find_controller
from apex_mesh.common.envs.failures import EnvFailure, failures_of
from apex_mesh.common.envs.make import make_env
from apex_mesh.common.envs.pool_batch import make_batch
from apex_mesh.common.envs.tally import info_figures
from apex_mesh.common.envs.trajectories import Recorder
from apex_mesh.common.policy import load_agent
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.datasets import new_dataset, write_dataset
from apex_mesh.common.runs.episodes import Episodes, play_episodes
from apex_mesh.common.runs.folder import RunFolder, SavedPolicy, WhichWeights
from apex_mesh.common.runs.records import read_summary
from apex_mesh.common.runs.validation import parse_config


def evaluate(
    run_dir: str | PathLike[str],
    episodes: int = 20,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    video: str | PathLike[str] | None = None,
    weights: WhichWeights = "best",
    controller: str | Callable[..., Any] | None = None,
    record: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Score a run's saved policy, and return what `apex eval --json` prints.

    `settings`, such as `{"env.kwargs.agents": 16}`, lie over the run's own. A `controller` plays
    the same episodes. `record` names a new Minari dataset for the policy's.
    """
    if episodes < 1 or (seed or 0) < 0:
        raise ConfigError(f"episodes must be 1 or more and seed 0 or more, not {episodes}, {seed}.")
    changes = merge(*(nest(key, value) for key, value in (settings or {}).items()))
    saved = (run := RunFolder(Path(run_dir))).policy(weights)
    if (summary := read_summary(run.summary)) and summary.env_restarts:  # it may crash or hang
        isolated = merge(saved.config, nest("env.isolate", True))
        saved = saved.model_copy(update={"config": isolated})
    agent = load_agent(saved, _held_out(saved, changes))
    if seed is None:
        seed = unused_seed(EvaluationSettings(**saved.config["evaluation"]), episodes)
    rule = import_name(controller, sys.path) if callable(controller) else controller
    if rule:
        find_controller(rule)  # before the policy's episodes are paid for
    if video:
        path = Path(video).absolute()
        with chdir(Path.cwd()), failures_of(agent.config.env.id):
            film(agent, seed, path)
    if record:
        folder = new_dataset(str(record), agent.task)
        played = _record(agent, episodes, seed, str(record))
    else:
        played = _play(agent, episodes, seed, None, paired=bool(rule))
    score = {
        "env": agent.config.env.id,
        "weights": weights,
        "updates": saved.updates,
        "seed": seed,
        "mean_return": fmean(played.returns),
        "interval": confidence_interval(played.returns),
        "mean_steps": fmean(played.steps),
        "success_rate": fmean(played.successes) if played.successes else None,
        "returns": played.returns,
        "info": info_figures(played.tallies),
    }
    score |= {"dataset": str(folder)} if record else {}
    return score | (_against(played, _play(agent, episodes, seed, rule)) if rule else {})


def unused_seed(selection: EvaluationSettings, episodes: int) -> int:
    """0, unless that would replay episodes that the run's evaluations played."""
    overlaps = selection.seed is not None and selection.seed < episodes
    return (selection.seed or 0) + selection.episodes if overlaps else 0


def _held_out(saved: SavedPolicy, changes: Tables) -> Tables:
    """`evaluation.kwargs` override the run's `env.kwargs`, but not those that are given now."""
    parse_config(merge(saved.config, changes))
    before, now = (t.get("evaluation", {}).get("kwargs", {}) for t in (saved.config, changes))
    layers = [nest("env.kwargs", kwargs) if kwargs else {} for kwargs in (before, now)]
    return merge(layers[0], changes, layers[1])


def _play(
    agent: Agent[Any], episodes: int, seed: int, controller: str | None, paired: bool = True
) -> Episodes:
    env, task, size = agent.config.env, agent.task, agent.config.evaluation.envs
    size = min(episodes, max(size, agent.config.actor.envs) if env.isolate else size)
    size = min(size, agent.config.run.envs or size)

    def play(env: EnvSettings) -> Episodes:
        limit = agent.config.actor.hung_seconds
        with (
            chdir(Path.cwd()),
            closing(make_batch(env, task, size, controller, paired, limit)) as envs,
        ):
            return play_episodes(agent, envs, episodes, seed)

    try:
        return play(env)
    except EnvFailure:  # in workers, only the episodes that fail are played again
        return play(env.model_copy(update={"isolate": True}))


def _record(agent: Agent[Any], episodes: int, seed: int, dataset: str) -> Episodes:
    """In one copy, whose own observations are kept."""
    if agent.task.agents:
        raise ConfigError("A Minari dataset cannot hold the episodes of a PettingZoo env.")
    settings = agent.config.env
    with chdir(Path.cwd()), failures_of(settings.id), closing(Recorder(make_env(settings))) as env:
        played = play_episodes(agent, LoopBatch([env], agent.task), episodes, seed)
    write_dataset(dataset, agent.task, env.trajectories)
    return played


def _against(policy: Episodes, controller: Episodes) -> dict[str, Any]:
    """Differences episode by episode, in which what the two episodes share cancels out."""
    gains = [ours - its for ours, its in zip(policy.returns, controller.returns, strict=True)]
    return {
        "controller_return": fmean(controller.returns),
        "controller_returns": controller.returns,
        "controller_info": info_figures(controller.tallies),
        "difference": fmean(gains),
        "difference_interval": confidence_interval(gains),
    }
