"""`apex eval`, and `evaluate` for programs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from itertools import product
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from apex_mesh.cli.naming import as_setting, env_setting, share_again
from apex_mesh.cli.trace import write_trace
from apex_mesh.cli.video import film
from apex_mesh.common.base.constraints import STATISTICS, Constraint
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.estimates import confidence_interval
from apex_mesh.common.base.settings import EvaluationSettings
from apex_mesh.common.base.tables import Tables, merge, nest
from apex_mesh.common.envs.controller import UsersRule, find_controller
from apex_mesh.common.episodes.play import Player, play_all, scoring_pool
from apex_mesh.common.episodes.statistics import (
    Episodes,
    info_lead,
    leads,
    returns_of,
    score,
    step_limit,
)
from apex_mesh.common.episodes.trajectories import Trajectory
from apex_mesh.common.policy import load_agent
from apex_mesh.common.protocol.messages import Episode
from apex_mesh.common.protocol.status import printable
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.datasets import new_dataset, write_dataset
from apex_mesh.common.runs.folder import RunFolder, SavedPolicy, WhichWeights
from apex_mesh.common.runs.records import read_summary
from apex_mesh.common.runs.sizing import scoring_copies
from apex_mesh.common.runs.validation import parse_config
from apex_mesh.common.spaces.names import MOST_ENTRIES

USUAL_EPISODES = 20


class Played(NamedTuple):
    """A saved policy's episodes, and those of any controller on the same seeds."""

    saved: SavedPolicy
    weights: WhichWeights
    agent: Agent[Any]
    controller: str | None
    episodes: dict[str, list[Episode]]
    """Of the `policy`, and of the `controller`."""
    steps: dict[str, dict[int, Trajectory]]
    """The same by their seeds, if they were recorded and did not fail."""


def evaluate(
    run_dir: str | PathLike[str],
    episodes: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    video: str | PathLike[str] | None = None,
    weights: WhichWeights = "best",
    controller: str | Callable[..., Any] | None = None,
    record: str | PathLike[str] | None = None,
    trace: str | PathLike[str] | None = None,
    env: str | Callable[..., Any] | None = None,
) -> dict[str, Any]:
    """Score a run's saved policy, and return what `apex eval --json` prints.

    `settings`, such as `{"env.kwargs.agents": 16}`, lie over the run's own. A `controller`, or else
    the run's own, plays the same episodes. `record` names a new Minari dataset for the policy's,
    and `trace` a CSV file for every step. `env` stands in for the run's own.
    """
    run, dataset = RunFolder(Path(run_dir)), {}
    changes, rule = changes_for(run, settings, env), as_setting(controller)

    def prepare(agent: Agent[Any], first_seed: int, cut_at: int) -> None:
        if video:
            film(agent, first_seed, cut_at, Path(video).absolute())
        if record:
            dataset["dataset"] = str(new_dataset(str(record), agent.task))

    keeps_steps = bool(record or trace)
    played = play_saved(run, episodes, seed, changes, weights, rule, keeps_steps, prepare)
    if record and (own := played.steps["policy"]):
        write_dataset(str(record), played.agent.task, [own[seed] for seed in sorted(own)])
    if trace:
        write_trace(Path(trace), played.agent.task, played.steps)
    return summarise(played) | dataset


def changes_for(run: RunFolder, settings: Mapping[str, Any] | None, env: Any) -> Tables:
    """From the arguments of a function that plays a saved policy."""
    share_again(run.best_policy().config)
    changes = merge(*(nest(key, as_setting(value)) for key, value in (settings or {}).items()))
    return merge(changes, nest("env.id", env_setting(env))) if env else changes


def play_saved(
    run: RunFolder,
    episodes: int | None,
    seed: int | None,
    changes: Tables,
    weights: WhichWeights,
    rule: str | None,
    record: bool | None,
    prepare: Callable[[Agent[Any], int, int], object] = lambda *_: None,
) -> Played:
    """`prepare` gets the agent, the first seed and the step limit, before any episode is played.

    Unless `record` says, steps are recorded if they are of one agent and small.
    """
    if (episodes is not None and episodes < 1) or (seed or 0) < 0:
        raise ConfigError(f"episodes must be 1 or more and seed 0 or more, not {episodes}, {seed}.")
    agent = load_agent(saved := run.policy(weights), _held_out(saved, changes))
    config, task, summary = agent.config, agent.task, read_summary(run.summary)
    proof = summary.scores.get("best") if summary and config.run.constraints else None
    episodes = episodes or max(USUAL_EPISODES, proof.episodes if proof else 0)
    if seed is None:
        seed = unused_seed(EvaluationSettings(**saved.config["evaluation"]), episodes)
    players: dict[str, Player] = {"policy": agent}
    if rule := rule or config.run.controller:
        find_controller(rule)
        players["controller"] = UsersRule(rule)
    if record and task.agents:
        raise ConfigError("The steps of a PettingZoo env cannot be recorded.")
    if record is None:
        record = not task.agents and task.flat_observation.size <= MOST_ENTRIES
    usual_steps = summary.env_steps / summary.episodes if summary and summary.episodes else 0
    cut_at, seeds = step_limit(config.evaluation, task, usual_steps), range(seed, seed + episodes)
    prepare(agent, seed, cut_at)
    steps = {name: dict[int, Trajectory]() for name in players if record}
    size = min(episodes, scoring_copies(config, config.actor.envs), config.run.envs or episodes)
    with closing(scoring_pool(config, task, size, rule)) as pool:
        ended = {n: play_all(pool, own, seeds, cut_at, steps.get(n)) for n, own in players.items()}
    return Played(saved, weights, agent, rule, ended, steps)


def summarise(played: Played) -> dict[str, Any]:
    config, ours, its = (
        played.agent.config,
        played.episodes["policy"],
        played.episodes.get("controller"),
    )
    result: dict[str, Any] = {"env": config.env.id, "weights": played.weights}
    result |= {"updates": played.saved.updates, "baseline": played.saved.baseline}
    result["guarded"] = played.agent.input_range is not None
    result |= score(ours, its or (), config.run.constraints).model_dump()
    result["returns"] = returns_of(ours, its or ())
    return result | (_against(ours, its, config.run.constraints) if its else {})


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


def _against(policy: Episodes, controller: Episodes, constraints: Sequence[str]) -> dict[str, Any]:
    gains, its = leads(policy, controller), score(controller, policy, constraints)
    differences: dict[str, dict[str, Any]] = {}
    for key, statistic in product(
        {key for e in (*policy, *controller) for key in e.info_totals}, STATISTICS
    ):
        if own := info_lead(policy, controller, Constraint(key, statistic, 1, 0)):
            figures = {"difference": fmean(own), "interval": confidence_interval(own)}
            differences.setdefault(printable(key), {})[statistic] = figures
    return {
        "controller_return": its.mean_return,
        "controller_returns": returns_of(controller, policy),
        "controller_info": its.info,
        "controller_score": its.model_dump(),
        "difference": fmean(gains),
        "difference_interval": confidence_interval(gains),
        "info_differences": dict(sorted(differences.items())),
    }
