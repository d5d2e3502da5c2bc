"""Reads the presets, and picks the agent and the preset for an env."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.resources import files

from apex_mesh.common import presets as preset_files
from apex_mesh.common.base.errors import unknown
from apex_mesh.common.base.modules import module_of
from apex_mesh.common.base.settings import GENERAL_PRESETS
from apex_mesh.common.base.tables import Tables, merge, nest

USUAL_AGENTS = {"Discrete": ["apex"], "Box": ["sac", "dpg"], "composite": ["sac"], "team": ["dhc"]}


@dataclass(frozen=True)
class Preset:
    """A named set of settings for one agent."""

    name: str
    about: str
    envs: list[str]
    """The envs that take this preset by themselves. `*` stands for any text."""
    observations: str | None
    """The kind that it is for, where those envs can show several."""
    settings: Tables
    larger: Tables
    """What changes where the learner has power to spare: on a GPU, or with very slow steps."""
    on_gpu: Tables
    """What changes besides on a GPU, where a larger batch costs no more time."""

    @property
    def general(self) -> bool:
        """Whether it is for any env with one kind of observation, and not for one task."""
        return self.name in GENERAL_PRESETS


def _read(name: str) -> Tables:
    return tomllib.loads(files(preset_files).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def presets_of(agent: str) -> dict[str, Preset]:
    """A preset lies over those that it `extends`: earlier ones of its file, or shared ones."""
    known = {f"shared.{name}": table for name, table in _read("shared").items()}
    presets = {}
    for name, table in _read("own" if module_of(agent) else agent).items():
        about, envs, bases = table.pop("about"), table.pop("envs", []), table.pop("extends", [])
        observations = table.pop("observations", None)
        larger, on_gpu = table.pop("larger", {}), table.pop("on_gpu", {})
        known[name] = merge(*(known[base] for base in bases), table)
        if name not in GENERAL_PRESETS:  # a ratio that was tuned or published is held exactly
            known[name] = merge(known[name], nest("replay.max_samples_per_insert", 0))
        presets[name] = Preset(name, about, envs, observations, known[name], larger, on_gpu)
    return presets


def named_preset(agent: str, name: str) -> Preset:
    presets = presets_of(agent)
    if name not in presets:
        raise unknown(f"{agent} preset", name, presets)
    return presets[name]


def automatic_preset(agent: str, env: str, observation_kind: str) -> Preset:
    """The preset tuned for `env`, or else the one named after its kind of observation."""
    presets = presets_of(agent)
    for preset in presets.values():
        tuned = any(fnmatchcase(env, name) for name in preset.envs)
        if tuned and preset.observations in (None, observation_kind):
            return preset
    return presets[observation_kind]


def automatic_agent(action_kind: str, preset: str | None) -> str:
    """The first for these actions, unless only a later one has the preset that was asked for."""
    agents = USUAL_AGENTS[action_kind]
    return next((agent for agent in agents if preset and preset in presets_of(agent)), agents[0])
