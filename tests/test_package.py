import ast
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path
from sysconfig import get_path

import pytest

from apex_mesh.common.agents import AGENTS
from support.commands import read_summary

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "common": set(),
    "replay": {"common"},
    "actor": {"common"},
    "learner": {"common", "replay"},
    "cli": {"common", "replay", "actor", "learner"},
}


LAYERS = ["policy.py", "runs", "agents", "episodes", "rl", "nn", "tasks"]
LAYERS += ["workers", "envs", "spaces", "protocol", "base", "presets"]


def imported_by(place, prefix):
    """The parts under `prefix` that a file or a folder imports, inside functions too."""
    imported = set()
    for path in place.rglob("*.py") if place.is_dir() else [place]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {start + alias.name for alias in node.names}
    return {name.removeprefix(prefix).split(".")[0] for name in imported if name.startswith(prefix)}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    assert imported_by(ROOT / package, "apex_mesh.") - {package} <= MAY_IMPORT[package]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_of_common_imports_none_above_it(layer):
    allowed = set(LAYERS[LAYERS.index(layer) :])
    assert imported_by(ROOT / "common" / layer, "apex_mesh.common.") <= allowed


def test_common_holds_only_its_layers_and_agents_only_the_algorithms():
    def contents(folder):
        return {path.name for path in (ROOT / folder).glob("[!_]*")}

    assert contents("common") == set(LAYERS)
    algorithms = {f"{place.partition('.')[0]}.py" for place in AGENTS.values()}
    assert contents("common/agents") == algorithms | {"kit.py"}


@pytest.mark.parametrize(
    ("module", "library"),
    [
        ("", "torch"),
        (".replay.drain", "torch"),
        (".actor.loop", "numba"),
        (".cli.launcher", "pydantic"),
        (".learner.loop", "numba"),
        (".cli.status", "torch"),
        (".learner.configuration", "torch"),
    ],
)
def test_a_role_does_not_load_what_it_has_no_use_for(module, library):
    code = f"import sys, apex_mesh{module}; print({library!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.fixture
def wheel(tmp_path):
    source = tmp_path / "source"
    for package in *MAY_IMPORT, "api":
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__py*"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    shutil.rmtree(source)
    return next(tmp_path.glob("*.whl"))


def test_the_wheel_holds_every_source_and_data_file(wheel):
    files = (path for package in MAY_IMPORT for path in (ROOT / package).rglob("*.*"))
    expected = {f"apex_mesh/{p.relative_to(ROOT)}" for p in files if "__pycache__" not in p.parts}
    expected |= {"apex_mesh/__init__.py", "apex_mesh/fmu.py", "apex_mesh/py.typed"}
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in n} == expected


def test_the_wheel_trains_away_from_the_checkout(wheel, commands, tmp_path):
    venv.create(home := tmp_path / "venv")
    python, install = home / "bin/python", ("install", "--no-deps", "--no-index", wheel)
    commands.run("python", "-m", "pip", f"--python={python}", *install)
    # This lends it the dependencies, but not the hook that leads to the checkout.
    next(home.glob("lib/*/site-packages")).joinpath("lent.pth").write_text(get_path("purelib"))
    where = "import apex_mesh.cli; print(apex_mesh.cli.__file__)"
    assert commands.run(python, "-c", where).startswith(str(home))
    commands.run(home / "bin/apex", "train", "--max-updates=20", "--run-dir=run")
    assert read_summary(tmp_path / "run")["updates"] == 20
