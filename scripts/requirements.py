"""Prints the dependencies alone, so that an image can cache them apart from the source.

requirements.py PYPROJECT EXTRA,EXTRA
"""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))["project"]
requirements, extras = project["dependencies"], project["optional-dependencies"]
del extras["dev"], extras["benchmarks"]  # they name this project, which no index has
for name in sys.argv[2].replace(",", " ").split():
    if name not in extras:
        sys.exit(f"Unknown extra {name!r}. Choose from: {', '.join(extras)}.")
    requirements += extras[name]
print(*requirements, sep="\n")
