import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "common": set(),
    "replay": {"common"},
    "actor": {"common"},
    "learner": {"common", "replay"},
    "cli": {"common", "replay", "actor", "learner"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {prefix + alias.name for alias in node.names}
    own = {name.split(".")[1] for name in imported if name.startswith("apex_mesh.")}
    assert own - {package} <= MAY_IMPORT[package]


@pytest.mark.parametrize(
    ("module", "library"), [("replay.drain", "torch"), ("actor.loop", "numba")]
)
def test_a_role_does_not_load_what_it_has_no_use_for(module, library):
    code = f"import sys, apex_mesh.{module}; print({library!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_wheel_holds_every_source_and_data_file(tmp_path):
    source = tmp_path / "source"
    for package in MAY_IMPORT:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__py*"))
    expected = {f"apex_mesh/{p.relative_to(source)}" for p in source.rglob("*") if p.is_file()}
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name
    } == expected
