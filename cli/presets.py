"""`apex presets`."""

import tomli_w

from apex_mesh.common.agents import AGENTS
from apex_mesh.common.base.errors import unknown
from apex_mesh.common.base.tables import merge, nest
from apex_mesh.common.runs.presets import named_preset, presets_of
from apex_mesh.common.runs.validation import parse_config


def list_presets(only_agent: str | None) -> str:
    if only_agent and only_agent not in AGENTS:
        raise unknown("agent", only_agent, AGENTS)
    lines = [f"{'AGENT':14}{'PRESET':16}{'CHOSEN FOR':25}ABOUT"]
    for agent in [only_agent] if only_agent else AGENTS:
        for preset in presets_of(agent).values():
            lines.append(f"{agent:14}{preset.name:16}{', '.join(preset.envs):25}{preset.about}")
    return "\n".join(lines) + "\n"


def show_preset(agent: str, name: str) -> str:
    """A file that `--config` takes."""
    tables = parse_config(nest("agent.name", agent)).to_tables()
    preset = named_preset(agent, name)
    env = nest("env.id", preset.envs[0]) if preset.envs and "*" not in preset.envs[0] else {}
    config = parse_config(merge(tables, preset.settings, env, nest("run.preset", name)))
    return tomli_w.dumps(config.to_tables())
