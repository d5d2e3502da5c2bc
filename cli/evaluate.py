"""`apex eval`, and `evaluate` for programs."""

import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

from apex_mesh.cli.video import film
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.estimates import confidence_interval
from apex_mesh.common.base.modules import import_name
from apex_mesh.common.base.settings import EvaluationSettings
from apex_mesh.common.base.tables import Tables, merge, nest
from apex_mesh.common.envs.controller import UsersRule, find_controller
from apex_mesh.common.episodes.play import play_all, scoring_pool
from apex_mesh.common.episodes.statistics import Episodes, leads, returns_of, score, step_limit
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.policy import load_agent
from apex_mesh.common.runs.datasets import new_dataset, write_dataset
from apex_mesh.common.runs.folder import RunFolder, SavedPolicy, WhichWeights
from apex_mesh.common.runs.records import read_summary
from apex_mesh.common.runs.sizing import scoring_copies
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

    `settings`, such as `{"env.kwargs.agents": 16}`, lie over the run's own. A `controller`, or else
    the run's own, plays the same episodes. `record` names a new Minari dataset for the policy's.
    """
    if episodes < 1 or (seed or 0) < 0:
        raise ConfigError(f"episodes must be 1 or more and seed 0 or more, not {episodes}, {seed}.")
    changes = merge(*(nest(key, value) for key, value in (settings or {}).items()))
    saved = (run := RunFolder(Path(run_dir))).policy(weights)
    agent = load_agent(saved, _held_out(saved, changes))
    config, task, summary = agent.config, agent.task, read_summary(run.summary)
    if seed is None:
        seed = unused_seed(EvaluationSettings(**saved.config["evaluation"]), episodes)
    rule = import_name(controller, sys.path) if callable(controller) else controller
    if rule := rule or config.run.controller:
        find_controller(rule)  # before the policy's episodes are paid for
    usual_steps = summary.env_steps / summary.episodes if summary and summary.episodes else 0
    cut_at, seeds = step_limit(config.evaluation, task, usual_steps), range(seed, seed + episodes)
    if video:
        film(agent, seed, cut_at, Path(video).absolute())
    if record and task.agents:
        raise ConfigError("A Minari dataset cannot hold the episodes of a PettingZoo env.")
    dataset = {"dataset": str(new_dataset(str(record), task))} if record else {}
    recorded = dict[int, Trajectory]() if record else None
    size = min(episodes, scoring_copies(config, config.actor.envs), config.run.envs or episodes)
    with closing(scoring_pool(config, task, size, rule)) as pool:
        ours = play_all(pool, agent, seeds, cut_at, recorded)
        its = play_all(pool, UsersRule(rule), seeds, cut_at) if rule else []
    if recorded:
        write_dataset(str(record), task, [recorded[seed] for seed in sorted(recorded)])
    result: dict[str, Any] = {"env": config.env.id, "weights": weights, "updates": saved.updates}
    result["baseline"] = saved.baseline
    result |= score(ours, its).model_dump() | {"returns": returns_of(ours, its)}
    return result | dataset | (_against(ours, its) if rule else {})


def unused_seed(selection: EvaluationSettings, episodes: int) -> int:
    """0, unless that would replay episodes that the run's evaluations played."""
    overlaps = selection.seed is not None and selection.seed < episodes
    return (selection.seed or 0) + selection.episodes if overlaps else 0


def _held_out(saved: SavedPolicy, changes: Tables) -> Tables:
    """`evaluation.kwargs` override the run's `env.kwargs`, but not those that are given now."""
    parse_config(merge(saved.config, changes))
    before, now = (t.get("evaluation", {}).get("kwargs", {}) for t in (saved.config, changes))
    layers = [nest("env.kwargs", kwargs) if kwargs else {} for kwargs in (before, now)]
    merged = merge(layers[0], changes, layers[1])
    held_out = merged.get("env", {}).get("kwargs", {})
    return merge(merged, nest("evaluation.kwargs", held_out)) if held_out else merged


def _against(policy: Episodes, controller: Episodes) -> dict[str, Any]:
    gains, its = leads(policy, controller), score(controller, policy)
    return {
        "controller_return": its.mean_return,
        "controller_returns": returns_of(controller, policy),
        "controller_info": its.info,
        "controller_score": its.model_dump(),
        "difference": fmean(gains),
        "difference_interval": confidence_interval(gains),
    }
