"""What an FMU's step costs beside FMPy's own calls, how fast a long log loads, and the size and the
speed of a default policy in C. It needs gcc and arm-none-eabi-gcc.
"""

import json
import subprocess
import tempfile
import time
import tomllib
import zipfile
from contextlib import chdir
from pathlib import Path
from statistics import median
from timeit import repeat

import click
import numpy as np
import pandas as pd
from gymnasium import spaces
from harness import HERE, Result, trained

from apex_mesh import export
from apex_mesh.common.base.settings import LogSettings
from apex_mesh.common.envs.fmu.env import FmuEnv
from apex_mesh.common.runs.logs import read_log
from apex_mesh.common.spaces.task import TaskSpec

EXAMPLE, CALLS, ROWS = HERE.parent / "examples/cold_store", 5000, 10**6
TIMED = """
#include <stdio.h>
#include <time.h>
#include "policy.h"
int main(void) {
    policy_state state;
    float seen[POLICY_OBSERVATIONS] = {0}, action[POLICY_ACTIONS];
    clock_t started = clock();
    policy_reset(&state);
    for (int n = 0; n < 100000; ++n) seen[0] = n * 1e-6f, policy_act(&state, seen, 0, action);
    printf("%f", 10.0 * (clock() - started) / CLOCKS_PER_SEC);
}
"""


def fmu_step() -> Result:
    """The model's own step is one of 30 s, so that it hides next to none of the calls' cost."""
    with zipfile.ZipFile("store.fmu", "w") as archive:
        for path in (EXAMPLE / "model").rglob("*.*"):
            archive.write(path, path.relative_to(EXAMPLE / "model"))
    table = tomllib.loads((EXAMPLE / "cold_store.toml").read_text())["fmu"]
    table |= {"inputs": str(EXAMPLE / "weather.csv"), "step": 30, "duration": 30 * CALLS}
    env, action = FmuEnv("store.fmu", **table), np.float32([0.3])

    def bare() -> None:
        unit.setReal([0, 1, 2], [0.3, 20.0, 0.1])
        unit.doStep(0, 30)
        unit.getReal([3, 4, 5, 6, 7])

    ratios = []
    for _ in range(9):
        env.reset()
        unit = env._simulation.unit
        ours, theirs = (
            min(repeat(work, number=CALLS, repeat=1)) for work in (lambda: env.step(action), bare)
        )
        ratios.append(ours / theirs)
    return {"fmu_step_us": round(1e6 * ours / CALLS, 1), "of_bare_calls": round(median(ratios), 2)}


def long_log() -> Result:
    """With semicolons, decimal commas and dates that start with the day."""
    names = ["a", "b", "c", "d", "e", "valve", "pay"]
    table = pd.DataFrame(np.random.default_rng(0).random((ROWS, 7)).round(4), columns=names)
    table["time"] = pd.date_range("2026-01-01", periods=ROWS, freq="min")
    table.to_csv("log.csv", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False)
    settings = LogSettings(observations=names[:5], actions=["valve"], reward="pay", time="time")
    started = time.perf_counter()
    read_log("log.csv", settings, TaskSpec(spaces.Box(0, 1, (5,)), spaces.Box(0, 1, (1,))))
    return {"log_seconds": round(time.perf_counter() - started, 1)}


def in_c(env: str) -> Result:
    with trained(f"--env={env}", "--preset=vector", "--max-updates=200") as folder:
        export(folder, "policy.c", weights="final")
    Path("timed.c").write_text(TIMED)
    subprocess.run(["gcc", "-O2", "timed.c", "policy.c", "-lm"], check=True)
    flags = "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2", "-c"
    subprocess.run(["arm-none-eabi-gcc", *flags, "policy.c"], check=True)
    flash = int(
        subprocess.check_output(["arm-none-eabi-size", "policy.o"]).splitlines()[1].split()[0]
    )
    times = [float(subprocess.check_output(["./a.out"])) for _ in range(5)]
    return {
        "env": env,
        "source_bytes": Path("policy.c").stat().st_size,
        "flash_bytes": flash,
        "step_us": round(median(times), 1),
    }


@click.command(help=__doc__)
@click.argument(
    "output", type=click.Path(path_type=Path), default=HERE / "results/deployment.jsonl"
)
def main(output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = [fmu_step(), long_log(), *map(in_c, ["LunarLander-v3", "LunarLanderContinuous-v3"])]
    output.write_text(text := "".join(f"{json.dumps(row)}\n" for row in rows))
    print(text)


if __name__ == "__main__":
    main()
