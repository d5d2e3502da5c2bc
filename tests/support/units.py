"""FMUs from four exporters: a C compiler, CasADi, PythonFMU and PythonFMU3."""

import subprocess
import sys
import zipfile
from contextlib import chdir
from pathlib import Path

import fmpy

SOURCES = Path(__file__).with_name("fmus")


def bouncer(folder, interface="CoSimulation", single=False, platform=fmpy.platform):
    description = (SOURCES / "bouncer.xml").read_text()
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", folder / "b.so", SOURCES / "bouncer.c"], check=True
    )
    with zipfile.ZipFile(path := folder / "bouncer.fmu", "w") as archive:
        filled = description.format(interface=interface, single=str(single).lower())
        archive.writestr("modelDescription.xml", filled)
        archive.write(folder / "b.so", f"binaries/{platform}/bouncer.so")
    return str(path)


def from_python(folder, version):
    package, real = ("pythonfmu", "Real") if version == 2 else ("pythonfmu3", "Float64")
    words = {"EXPORTER": package, "REAL": real}
    words |= {"CAUSALITY": f"Fmi{version}Causality", "SLAVE": f"Fmi{version}Slave"}
    source = (SOURCES / "lag.py.txt").read_text()
    for word, own in words.items():
        source = source.replace(word, own)
    (script := folder / f"lag{version}.py").write_text(
        source.replace("(Slave)", f"(Fmi{version}Slave)").replace(" as Slave", "")
    )
    subprocess.run([sys.executable, "-m", package, "build", "-f", script, "-d", folder], check=True)
    return str(folder / "Lag.fmu")


def from_casadi(folder):
    """FMI 3 for model exchange, as sources alone."""
    import casadi

    model = casadi.DaeBuilder("spring")
    model.add("time", "independent")
    push = model.add("push", "input", {"min": -2, "max": 2, "start": 0})
    height, speed = (model.add(name, "output", {"start": 1}) for name in ("height", "speed"))
    model.eq(model.der(height), speed)
    model.eq(model.der(speed), push - casadi.sin(height) - 0.3 * speed)
    with chdir(folder), zipfile.ZipFile("spring.fmu", "w") as archive:
        for name, place in model.export_fmu({"no_warning": True}).items():
            archive.write(name, place)
    return str(folder / "spring.fmu")
