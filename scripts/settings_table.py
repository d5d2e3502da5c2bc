"""Rewrites the table at the end of docs/configuration.md from the settings' own descriptions."""

import json
from pathlib import Path

from apex_mesh.common.settings import config_class, settings_of

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"
MARK = "<!-- Written by scripts/settings_table.py -->\n"


def updated_page() -> str:
    lines = ["", "| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in settings_of(config_class("apex")):
        default = "" if field.default is None else f"`{json.dumps(field.default)}`"
        lines.append(f"| `{name}` | {default} | {field.description} |")
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
