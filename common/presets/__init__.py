"""Named sets of settings. Each agent has one TOML file here, with a table per preset."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any

from apex_mesh.common.errors import unknown


@dataclass(frozen=True)
class Preset:
    name: str
    about: str
    envs: list[str]
    """The envs that take this preset by themselves. `*` stands for any text."""
    settings: dict[str, Any]


def presets_of(agent: str) -> dict[str, Preset]:
    tables = tomllib.loads(files(__name__).joinpath(f"{agent}.toml").read_text(encoding="utf-8"))
    return {
        name: Preset(name, table.pop("about"), table.pop("envs", []), table)
        for name, table in tables.items()
    }


def named_preset(agent: str, name: str) -> Preset:
    presets = presets_of(agent)
    if name not in presets:
        raise unknown(f"{agent} preset", name, presets)
    return presets[name]


def automatic_preset(agent: str, env: str, observation_kind: str) -> Preset:
    """The preset tuned for `env`, or else the one named after its kind of observation."""
    presets = presets_of(agent)
    tuned = (p for p in presets.values() if any(fnmatchcase(env, name) for name in p.envs))
    return next(tuned, presets[observation_kind])
