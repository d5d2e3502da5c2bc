import re
import runpy
import tomllib
from pathlib import Path
from typing import get_args

import pytest

from apex_mesh.common.protocol.broker import Key
from apex_mesh.common.protocol.status import Status

ROOT = Path(__file__).parents[1]


def test_the_settings_table_equals_the_code():
    script = runpy.run_path(ROOT / "scripts/settings_table.py")
    for page, text in script["updated_pages"]().items():
        assert page.read_text() == text, "run scripts/settings_table.py"


@pytest.mark.parametrize(
    ("page", "names"), [("protocol.md", get_args(Key)), ("reference.md", Status.model_fields)]
)
def test_public_names_are_documented(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_links_within_the_project_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_one_table_lists_every_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    table = (ROOT / "docs/getting-started.md").read_text().partition("### Extras")[2]
    assert [name for name in extras if f"`{name}`" not in table] == []
