"""Rewrites the tables of settings at the ends of the docs' pages, from the code's descriptions."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path

from apex_mesh.common.agents import AGENTS
from apex_mesh.common.runs.validation import config_class, settings_of

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- Written by scripts/settings_table.py -->\n"


def description(section: type, name: str) -> str:
    """The docstring under a setting, in the class that last declares it."""
    owner = next(base for base in section.__mro__ if name in inspect.get_annotations(base))
    body = ast.parse(inspect.getsource(owner)).body[0].body
    return next(
        after.value.value
        for node, after in pairwise(body)
        if isinstance(node, ast.AnnAssign) and node.target.id == name
    )


def updated_page(page: Path, agent: str, own: bool) -> str:
    """With the settings that are the agent's `own`, or with all others."""
    lines = ["", "| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in settings_of(model := config_class(agent)):
        if own == (name.startswith("agent.") and name != "agent.name"):
            default = "" if field.default is None else f"`{json.dumps(field.default)}`"
            section, _, key = name.partition(".")
            meaning = description(model.model_fields[section].annotation, key)
            lines.append(f"| `{name}` | {default} | {meaning} |")
    return page.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


def updated_pages() -> dict[Path, str]:
    wanted = [(DOCS / "agents" / f"{agent}.md", agent, True) for agent in AGENTS]
    wanted.append((DOCS / "configuration.md", "apex", False))
    return {page: updated_page(page, agent, own) for page, agent, own in wanted}


if __name__ == "__main__":
    for path, text in updated_pages().items():
        path.write_text(text, encoding="utf-8")
