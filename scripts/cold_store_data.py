"""Makes up the cold store's weather, and logs a few days under its PI controller.

Run it in examples/cold_store, beside the FMU.
"""

import tomllib
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from apex_mesh.common.envs.fmu.env import FmuEnv

JUNE, DAYS, LOGGED_DAYS = datetime(2026, 6, 1), 30, 4

hours = np.arange(24 * DAYS + 1)
daily = np.interp(hours, hours[::24], np.random.default_rng(0).normal(20, 3, DAYS + 1))
outside = daily + 5 * np.cos(2 * np.pi * (hours - 15) / 24)
prices = np.where((hours % 24 >= 16) & (hours % 24 < 21), 0.6, 0.12)
rows = (f"{JUNE + timedelta(hours=int(n)):%F %R},{outside[n]:.1f},{prices[n]}" for n in hours)
Path("weather.csv").write_text("\n".join(["time,outside,price", *rows, ""]))

table = tomllib.loads(Path("cold_store.toml").read_text())["fmu"]
env = FmuEnv("cold_store.fmu", **table | {"duration": 86400 * LOGGED_DAYS})
(seen, info), over = env.reset(seed=0), False
now = datetime(2026, 5, 4) + timedelta(hours=float(seen[-1]))
lines = ["Cold store 1, made-up export", "", "Timestamp;Air;Goods;Outside;Price;Hour;Chiller;Cost"]
while not over:
    before, action = seen, env.own_action(info)
    seen, _, _, over, info = env.step(action)
    numbers = (f"{number:.4f}".replace(".", ",") for number in (*before, *action, info["cost"]))
    lines.append(";".join([f"{now:%d.%m.%Y %H:%M}", *numbers]))
    now += timedelta(minutes=15)
Path("historian.csv").write_text("\n".join([*lines, ""]))
