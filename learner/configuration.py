"""From what the user asked for to every setting of a run.

The layers are the defaults, a general preset, what is chosen for the env, a preset for one task,
and the user's own settings. `survey` needs no torch, so it can run while torch loads.
"""

import reprlib
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from apex_mesh.common.agents import agent_class, require_handled
from apex_mesh.common.base.credentials import masked
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.machine import cores
from apex_mesh.common.base.modules import import_modules, module_of, modules_named
from apex_mesh.common.base.settings import Config, EnvSettings, NetworkSettings, ReplaySettings
from apex_mesh.common.base.sources import differing, digest_of
from apex_mesh.common.base.tables import Tables, flatten, merge, nest
from apex_mesh.common.envs.lookup import BUILT_IN, with_files_read
from apex_mesh.common.runs.folder import RunFolder, SavedPolicy
from apex_mesh.common.runs.presets import automatic_agent, automatic_preset, named_preset
from apex_mesh.common.runs.records import read_starts
from apex_mesh.common.runs.sizing import (
    LEISURELY_SPEED,
    copies_per_actor,
    fit_copies,
    local_actors,
    pace_settings,
    share_round,
    steps_per_second,
    useful_copies,
)
from apex_mesh.common.runs.validation import (
    default_folder,
    parse_config,
    parse_identity,
    with_changes,
)
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.workers.examination import Findings, examine
from apex_mesh.learner.options import Request
from apex_mesh.learner.requirements import refuse_other_rules, refuse_unusable

FIXED_ON_RESUME = (
    *("env", "actions", "agent.name", "network", "optimizer.name"),
    *("run.preset", "run.init_from", "run.constraints"),
)
FREE_ON_RESUME = ("env.isolate",)
"""Exceptions to those: they change how envs are run, and not what they show."""
MEASURED = (
    *("actor.envs", "actor.segment", "replay.warmup", "agent.critic_hidden"),
    *("evaluation.episodes", "evaluation.envs"),
)
WARM_START_STEPS = 1000
CLOSE_SCORING = {"evaluation": {"episodes": 60, "envs": 60, "every": 100, "share": 0.4}}
"""Constraints need narrow intervals, and their prices follow the scores."""
PRICED_RATIO = 64
"""Prices settle over thousands of updates, which a cheap env's steps would not wait for."""
Examine = Callable[[EnvSettings, bool, float | None, Collection[str], Any, Any], Findings]


class Survey(NamedTuple):
    """All that a run's settings are worked out from."""

    asked: Tables
    local: bool
    folder: RunFolder
    saved: Tables | None
    """The settings of the run that is being resumed."""
    findings: Findings
    edited: list[str]
    """The env's modules that have changed since that run was last started."""


def survey(request: Request, run_name: str, meet: Examine = examine, resume: bool = True) -> Survey:
    asked = request.tables()
    asked = merge(asked, nest("env.kwargs", with_files_read(parse_identity(asked).env).kwargs))
    folder = RunFolder(request.run_dir or default_folder(asked, run_name))
    if not (resume and folder.in_use):
        identity = parse_identity(asked)
        # These are known to be cheap, and have vectorised forms or presets of their own.
        known = identity.env.id in BUILT_IN or identity.env.id.startswith("ALE/")
        findings = _findings(meet, identity.env, asked, not known)
        agent = automatic_agent(findings.task.actions.kind, identity.run.preset)
        asked = merge(nest("agent.name", agent), asked)
        if crowding := findings.crowding:
            asked = merge(nest("run.envs", crowding.most), asked)
        folder = RunFolder(request.run_dir or default_folder(asked, run_name))  # it names the agent
        if not (resume and folder.in_use):
            if resume:
                folder.refuse_others_files()
            return Survey(asked, request.local, folder, None, findings, [])
    saved = folder.settings()
    saved.pop("stop", None)
    saved.get("run", {}).pop("device", None)
    saved.get("replay", {}).pop("keep_after_edit", None)
    before, now = parse_identity(saved), parse_identity(merge(saved, asked))
    _refuse_changes(folder, before, now)  # before any other env is made
    code = starts[-1].code if (starts := read_starts(folder)) else {}
    findings = _findings(meet, now.env, saved, False, list(code))
    return Survey(asked, request.local, folder, saved, findings, differing(code, findings.code))


def _findings(
    meet: Examine, env: EnvSettings, tables: Tables, measure: bool, modules: Collection[str] = ()
) -> Findings:
    if not (module_of(env.id) or env.id in gym.registry):
        import_modules(modules_named(tables))  # the agent's may register this id
    identity = parse_identity(tables, "actor", "actions", "stop")
    modules = {*modules, *filter(None, [module_of(identity.run.controller or "")])}
    is_free = not flatten(tables).keys() & {"run.envs", "actor.envs"}
    wanted = (
        partial(useful_copies, free_cores=cores(), counts_steps=identity.stop.counts_steps)
        if is_free
        else None
    )
    return meet(
        env, measure, identity.actor.hung_seconds, sorted(modules), wanted, identity.actions
    )


def configure(found: Survey, tries_gpu: bool = False) -> tuple[Config[Any], TaskSpec]:
    """Only the process that is to learn `tries_gpu`."""
    asked = found.asked
    if isinstance(replay := asked.get("replay"), dict) and "samples_per_insert" in replay:
        bounds = dict.fromkeys(["min_samples_per_insert", "max_samples_per_insert"], 0)
        asked = merge({"replay": bounds}, asked)
    found = found._replace(asked=asked)
    config, task = _fresh(found, tries_gpu) if found.saved is None else _resumed(found, found.saved)
    return _within_envs(config, found), _with_controller(task, config.run.controller)


def _with_controller(task: TaskSpec, name: str | None) -> TaskSpec:
    """For a task that comes from saved weights."""
    if task.shows_baseline and name != task.controller:
        raise ConfigError(f"This policy corrects {task.controller}, and no other controller.")
    if not (name and task.baseline and task.controller):
        return task
    return replace(task, baseline=task.baseline._replace(controller=name, code=digest_of(name)))


def measured_settings(found: Survey) -> list[str]:
    slow = (profile := found.findings.profile) and profile.slow
    return [key for key in MEASURED if slow and key not in flatten(found.asked)]


def actors_of(config: Config[Any], local: bool) -> int:
    return local_actors(config.run, config.env.isolate) if local else config.run.actors or 1


def _fresh(found: Survey, tries_gpu: bool) -> tuple[Config[Any], TaskSpec]:
    identity, (task, _, profile, needs_a_process, *_) = parse_identity(found.asked), found.findings
    agent, env = identity.agent.name, identity.env
    require_handled(agent, env.id, task)
    source = RunFolder(Path(path)).best_policy() if (path := identity.run.init_from) else None
    if identity.run.preset is None:
        preset = automatic_preset(agent, env.id, _observation_kind(found, agent, source))
    else:
        preset = named_preset(agent, identity.run.preset)

    slow = bool(profile and profile.slow)
    always = nest("env.isolate", not task.vector_size and bool(needs_a_process or slow))
    always["env"]["renew"] = found.findings.repeats_itself
    if task.vector_size > 1:  # it could not be told its size
        always |= {"actor": {"envs": task.vector_size}, "evaluation": {"envs": 1}}
    shapes = _shapes_of(source, agent) if source else {}
    if source and not source.baseline:  # its critics, if it has any, learn first
        shapes |= nest("optimizer.warmup", WARM_START_STEPS)

    settings = _for_constraints(preset.settings) if identity.run.constraints else preset.settings

    def with_choices(chosen: Tables) -> Config[Any]:
        chosen = merge(chosen, always)
        layers = (settings, chosen) if preset.general else (chosen, settings)
        return parse_config(merge(*layers, shapes, found.asked, nest("run.preset", preset.name)))

    config = with_choices({})
    if config.env.kwargs != env.kwargs:  # the preset has changed the env
        task = examine(config.env).task
    if source:
        task = task.for_weights_of(TaskSpec.from_data(source.task))
    task = task.under(config.actions, config.run.constraints)
    refuse_unusable(config, task)
    if source:
        refuse_other_rules(task, TaskSpec.from_data(source.task))
    if task.rules and not (source or config.network.custom) and task.with_parts().kind == "vector":
        task = replace(task, shows_action=True)
    from apex_mesh.common.base.devices import choose_device, expects_a_gpu  # it loads torch

    device = config.run.device
    on_gpu = choose_device(device).type == "cuda" if tries_gpu else expects_a_gpu(device)
    chosen = merge(preset.larger, preset.on_gpu) if on_gpu else {}
    actors = actors_of(config, found.local)
    if not (profile and slow):
        if actors > 1:
            layout = agent_class(agent)(config, task).layout()
            chosen = merge(chosen, share_round(config, layout, actors))
        return with_choices(chosen), task
    if config.env.isolate:  # actors on other machines are taken to have a core each
        free_cores = cores() if found.local else actors
        copies = config.run.envs or useful_copies(profile, free_cores, config.stop.counts_steps)
        chosen = merge(chosen, nest("actor.envs", max(1, copies // actors)))
    copies = actors * with_choices(chosen).actor.envs
    if steps_per_second(config, profile, copies) < LEISURELY_SPEED:
        chosen = merge(preset.larger, chosen)
    layout = agent_class(agent)(config, task).layout()
    return with_choices(merge(chosen, pace_settings(config, layout, profile, copies))), task


def _for_constraints(settings: Tables) -> Tables:
    replay = ReplaySettings.model_validate(settings.get("replay", {}))
    ratio = max(replay.samples_per_insert, min(PRICED_RATIO, replay.max_samples_per_insert))
    ratios = {"samples_per_insert": ratio, "min_samples_per_insert": 0}
    return merge(settings, CLOSE_SCORING, {"replay": ratios})


def _shapes_of(source: SavedPolicy, agent: str) -> Tables:
    """Its weights need the layers that they were trained in, whatever today's preset has."""
    network = NetworkSettings(**source.config["network"]).model_dump(exclude={"custom"})
    kind, saved = agent_class(agent), source.config["agent"]
    own = {key: saved.get(key, kind.Settings.model_fields[key].default) for key in kind.shaped_by}
    task = TaskSpec.from_data(source.task)
    run = {"controller": task.controller} if task.shows_baseline else {}
    return {"network": network, "agent": own, "run": run, "actions": task.action_rules}


def _observation_kind(found: Survey, agent: str, source: SavedPolicy | None) -> str:
    """A user's own code, and weights that were trained so, get a Dict's images flattened."""
    task = found.findings.task
    own_code = module_of(agent) or "network.custom" in flatten(found.asked)
    convolved = source and source.config["network"]["convolutions"]
    flat = own_code or (source and not convolved) or not agent_class(agent).reads_parts
    kind = task.kind if flat else task.with_parts().kind
    return "pixels" if convolved and kind == "vector" else kind  # a table in format 1


def _resumed(found: Survey, saved: Tables) -> tuple[Config[Any], TaskSpec]:
    """The folder's settings stand in for the preset and the choices, which may differ by now."""
    config, task = parse_config(merge(saved, found.asked)), found.findings.task
    _refuse_changes(found.folder, parse_config(saved), config)
    task = task.under(config.actions, config.run.constraints)
    if found.folder.best.exists():
        trained_on = TaskSpec.from_data(found.folder.best_policy().task)
        task = task.as_trained(trained_on)
        _refuse_change(found.folder, "rows", trained_on.row_columns, task.row_columns)
    return config, task


def _within_envs(config: Config[Any], found: Survey) -> Config[Any]:
    """Shares `--envs` out among the actors, and refuses settings that would exceed it."""
    if (most := config.run.envs) is None or found.findings.task.vector_size > 1:
        return config
    actors, before = actors_of(config, found.local), (found.saved or {}).get("run", {})
    unchanged = (most, config.run.actors) == (before.get("envs"), before.get("actors"))
    if unchanged and actors * copies_per_actor(config) <= most:
        return config
    each = max(1, most // actors)
    fitted = with_changes(config, merge(fit_copies(config, each), found.asked))
    if excess := max(0, copies_per_actor(fitted) - each):  # one part was set, so the other gives
        rest = {
            name: {"envs": max(1, getattr(fitted, name).envs - excess)}
            for name in ("actor", "evaluation")
        }
        fitted = with_changes(fitted, merge(rest, found.asked))
    if (copies := actors * copies_per_actor(fitted)) > most:
        raise ConfigError(
            f"These settings need {copies} copies of the env, and --envs allows {most}. Raise "
            "that, or lower --actors, actor.envs or evaluation.envs."
        )
    return fitted


def _refuse_changes(folder: RunFolder, before: Config[Any], now: Config[Any]) -> None:
    for key in FIXED_ON_RESUME:
        _refuse_change(folder, key, _look_up(before, key), _look_up(now, key))


def _look_up(config: Config[Any], key: str) -> Any:
    section, _, name = key.partition(".")
    table = masked(config.to_tables()[section], variables_too=True)
    return table.get(name) if name else table


def _refuse_change(folder: RunFolder, key: str, old: Any, new: Any) -> None:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            _refuse_change(folder, f"{key}.{name}", old.get(name), new.get(name))
    elif old != new and key not in FREE_ON_RESUME:
        raise ConfigError(
            f"{folder.path} holds a different run: its {key} is {reprlib.repr(old)}, not "
            f"{reprlib.repr(new)}. Give another --run-dir."
        )
