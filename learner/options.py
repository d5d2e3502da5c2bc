"""The options that describe a training run. This module imports nothing slow."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.modules import FMU_CONTROLLER, is_fmu
from apex_mesh.common.base.options import MOST_ENVS, Command, Words, option, with_options
from apex_mesh.common.base.tables import Tables, flatten, merge, nest, parse_assignments, read_toml

FLAGS = {
    "env": "env.id",
    "agent": "agent.name",
    "preset": "run.preset",
    "seed": "run.seed",
    "device": "run.device",
    "init_from": "run.init_from",
    "controller": "run.controller",
    "constraints": "run.constraints",
    "demonstrations": "run.demonstrations",
    "envs": "run.envs",
    "actors": "run.actors",
    "tensorboard": "learner.tensorboard",
    "track": "learner.track",
    "target_return": "stop.target_return",
    "max_seconds": "stop.max_seconds",
    "max_steps": "stop.max_steps",
    "max_episodes": "stop.max_episodes",
    "max_updates": "stop.max_updates",
}
"""The setting that each of these options is short for."""


@dataclass(frozen=True)
class Request:
    """What the user asked for, before presets and checks."""

    run_dir: Path | None = None
    config_file: Path | None = None
    assignments: tuple[str, ...] = ()
    flags: dict[str, Any] = field(default_factory=dict)
    local: bool = False
    """Whether all actors are on this machine, as under `apex train`."""

    def tables(self) -> Tables:
        in_file = read_toml(self.config_file) if self.config_file else {}
        flags = (nest(key, value) for key, value in self.flags.items())
        sections = (
            nest(name, table) if name == "fmu" else {name: table} for name, table in in_file.items()
        )
        tables = merge(*sections, parse_assignments(self.assignments), *flags)
        if self.config_file and not flatten(in_file) and "env.id" not in flatten(tables):
            raise ConfigError(f"{self.config_file} holds no settings, and no env is named.")
        has_a_unit = is_fmu(flatten(tables).get("env.id"))
        if has_a_unit and "controller" in tables["env"].get("kwargs", {}):
            return merge(nest("run.controller", FMU_CONTROLLER), tables)
        return tables


task_options = (
    option(
        "--env", metavar="ID", help="A Gymnasium id, module:callable or FILE.fmu (CartPole-v1)."
    ),
    option("--agent", metavar="NAME", help="The algorithm, or module:Class (chosen from the env)."),
    option("--preset", metavar="NAME", help="See `apex presets` (chosen from the env)."),
    option("--config", type=click.Path(path_type=Path), help="A TOML file of settings."),
    option(
        "--set",
        "assignments",
        multiple=True,
        type=Words(),
        metavar="SECTION.KEY=VALUE",
        help="One setting. Repeatable.",
    ),
)


machine_options = (
    option(
        "--envs",
        type=click.IntRange(1, MOST_ENVS),
        help="The most copies of the env, evaluation included (chosen from its speed).",
    ),
    option(
        "--actors",
        type=click.IntRange(1),
        help="Actor processes (1 for a slow env, else one fewer than the cores and at most 4).",
    ),
)


resolved_option = click.option(
    "--resolved",
    type=click.Path(path_type=Path),
    hidden=True,
    help="A TOML file to write the run's settings and folder to, for the process that started it.",
)


def request_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Adds these options to a command, and passes them on as `request`."""

    def add(command: Command) -> Command:
        @functools.wraps(command)
        def with_request(
            config: Path | None,
            assignments: tuple[str, ...],
            run_dir: Path | None = None,
            **rest: Any,
        ) -> Any:
            given = {key: rest.pop(name, None) for name, key in FLAGS.items()}
            flags = {key: value for key, value in given.items() if value not in (None, ())}
            return command(request=Request(run_dir, config, assignments, flags), **rest)

        return with_options(with_request, *options)

    return add


controller_option = option(
    "--controller", metavar="MODULE:NAME", help="Your present rule, to compare with."
)
training_options = (
    *task_options,
    option("--seed", type=int, help="The random seed (0)."),
    option(
        "--run-dir",
        type=click.Path(file_okay=False, path_type=Path),
        help="The run folder (under runs/). A folder with a checkpoint is resumed.",
    ),
    option("--device", help="cpu, cuda or cuda:N (CUDA when present)."),
    option("--init-from", metavar="RUN_DIR", help="Start from this run's best policy."),
    controller_option,
    option(
        "--constraint",
        "constraints",
        multiple=True,
        type=Words(),
        metavar="KEY.STAT<=X",
        help='A bound on a number in info, such as "violated.mean<=0.01". Repeatable.',
    ),
    option(
        "--demonstrations",
        metavar="DATASET",
        help="Also learn from this CSV file or Minari dataset.",
    ),
    option("--tensorboard", is_flag=True, default=None, help="Also write TensorBoard files."),
    option("--track", type=click.Choice(["mlflow", "wandb"]), help="Also report to this tracker."),
    option("--target-return", type=float, help="Finish when fresh episodes confirm this."),
    option("--max-seconds", type=float, help="Finish after this much training time."),
    option("--max-steps", type=int, help="Finish after this many env steps."),
    option("--max-episodes", type=int, help="Finish after this many episodes."),
    option("--max-updates", type=int, help="Finish after this many updates."),
)
