"""Rewrites the tables of settings at the ends of the docs' pages, from the code's descriptions."""

import ast
import inspect
import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from apex_mesh.common.agents import AGENTS
from apex_mesh.common.runs.validation import config_class, settings_of

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- Written by scripts/settings_table.py -->\n"
LEADING = "apex", "sac", "ppo"
"""The pages that are read most, which therefore hold the rows that they share with others."""
GENERAL_NOTE = "[Configuration](../configuration.md) has the presets and the general settings."


def description(section: type, name: str) -> str:
    """The docstring under a setting, in the class that last declares it."""
    owner = next(base for base in section.__mro__ if name in inspect.get_annotations(base))
    body = ast.parse(inspect.getsource(owner)).body[0].body
    return next(
        after.value.value
        for node, after in pairwise(body)
        if isinstance(node, ast.AnnAssign) and node.target.id == name
    )


def rows_of(agent: str) -> dict[str, str]:
    """Each setting's line in a table."""
    rows = {}
    for name, field in settings_of(model := config_class(agent)):
        default = "" if field.default is None else f"`{json.dumps(field.default)}`"
        section, _, key = name.partition(".")
        meaning = description(model.model_fields[section].annotation, key)
        rows[name] = f"| `{name}` | {default} | {meaning} |"
    return rows


def updated_page(page: Path, rows: list[str], note: str = "") -> str:
    lines = ["", "| Setting | Default | Meaning |", "|---|---|---|", *rows]
    lines += ["", note] if note else []
    return page.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


def updated_pages() -> dict[Path, str]:
    """A row stands once: with those of all agents, or on the first page that has it."""
    rows = {agent: rows_of(agent) for agent in dict.fromkeys([*LEADING, *AGENTS])}
    general = {
        name: row
        for name, row in rows["apex"].items()
        if all(name in others for others in rows.values())
    }
    page = DOCS / "configuration.md"
    pages, homes = {page: updated_page(page, list(general.values()))}, {}
    for agent, settings in rows.items():
        own, elsewhere = [], defaultdict(list)
        for name, row in settings.items():
            if not name.startswith("agent.") or name == "agent.name" or row == general.get(name):
                continue
            if (home := homes.setdefault(row, agent)) == agent:
                own.append(row)
            else:
                elsewhere[home].append(f"`{name}`")
        links = [
            f"See [`{home}`]({home}.md#settings) for {', '.join(names)}."
            for home, names in elsewhere.items()
        ]
        page = DOCS / "agents" / f"{agent}.md"
        pages[page] = updated_page(page, own, "\n".join([*links, GENERAL_NOTE]))
    return pages


if __name__ == "__main__":
    for path, text in updated_pages().items():
        path.write_text(text, encoding="utf-8")
