"""`apex`. Each command imports what it needs, so that `--help` answers at once."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import click

from apex_mesh.cli.dashboard.options import Display, display_options
from apex_mesh.cli.slurm.options import Resources, resource_options
from apex_mesh.common.base.errors import ConfigError, import_extra
from apex_mesh.common.base.modules import is_fmu
from apex_mesh.common.base.options import (
    Address,
    Command,
    import_option,
    option,
    redis_options,
    run_option,
    with_options,
)
from apex_mesh.common.base.process import Stop, Stopped, start_role
from apex_mesh.learner.options import (
    Request,
    controller_option,
    machine_options,
    request_options,
    resolved_option,
    task_options,
    training_options,
)

json_option = option("--json", "as_json", is_flag=True, help="Print JSON.")
run_dir_argument = click.argument("run_dir", type=click.Path(path_type=Path))
changes_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="SECTION.KEY=VALUE",
    help="Change a setting, such as env.kwargs.agents=16. Repeatable.",
)
run_dirs_argument = click.argument(
    "run_dirs", nargs=-1, required=True, type=click.Path(path_type=Path)
)
weights_option = option(
    "--weights",
    type=click.Choice(["best", "final"]),
    default="best",
    show_default=True,
    help="Which saved policy.",
)
parallel_option = option(
    "--parallel", type=click.IntRange(1), help="Runs side by side (one for every 2 cores, up to 8)."
)
FILE = click.Path(dir_okay=False, path_type=Path)


@contextmanager
def _playing_an_env() -> Iterator[None]:
    """What an env prints stays out of a command's result, and it finds no arguments to parse."""
    import torch

    del sys.argv[1:]
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):
        yield


@click.group("apex")
@click.version_option(package_name="apex-mesh")
def main() -> None:
    """Distributed reinforcement learning over Redis."""


def _parse_seeds(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int]:
    words = [] if text is None else text.replace(",", " ").split() or [text]
    if not all(word.isdecimal() for word in words):
        raise click.BadParameter("write whole numbers with commas between them, as in 1,2,3.")
    return list(dict.fromkeys(map(int, words)))


@main.command()
@request_options(*training_options, *machine_options)
@run_option
@option("--listen", metavar="HOST:PORT", help="Let other machines' actors join at this address.")
@option("--seeds", metavar="1,2,3", callback=_parse_seeds, help="One run for each of these seeds.")
@parallel_option
@option("--visdom", is_flag=True, help="Show live plots.")
@display_options
@resolved_option
def train(
    request: Request,
    run: str,
    listen: str | None,
    seeds: list[int],
    parallel: int | None,
    visdom: bool,
    display: Display,
    resolved: Path | None,
) -> None:
    """Train on this machine, with a private Redis, a learner and actors."""
    stop = start_role("apex")
    from apex_mesh.cli.launcher import launch
    from apex_mesh.cli.listening import listen_at
    from apex_mesh.cli.private_redis import find_server

    find_server()
    shown = display if visdom or display.url else None
    if seeds:
        if listen or shown or "run.seed" in request.flags:
            raise ConfigError(
                "--seeds makes several runs, so it takes no --seed, --listen or --visdom."
            )
        from apex_mesh.cli.studies.seeds import train_seeds

        with suppress(Stopped):
            train_seeds(request, seeds, parallel, stop)
        return
    if shown:
        from apex_mesh.cli.dashboard.assets import check_display

        check_display(shown)
    launch(request, run, shown, listen_at(listen) if listen else None, resolved, stop)


@main.command()
@request_options(*training_options, *machine_options)
@option("--space", type=FILE, required=True, help="A TOML file of the settings to vary.")
@option("--trials", type=click.IntRange(1, 1000), default=20, show_default=True, help="How many.")
@parallel_option
def sweep(request: Request, space: Path, trials: int, parallel: int | None) -> None:
    """Search for better settings, and confirm the best on fresh seeds."""
    stop = start_role("apex")
    from apex_mesh.cli.private_redis import find_server

    find_server()
    import_extra("optuna", "optuna", "apex sweep")
    from apex_mesh.cli.studies.sweep import sweep

    with suppress(Stopped):
        sweep(request, space, trials, parallel, stop)


@main.command()
@request_options(*training_options)
@resource_options
@option("--dry-run", is_flag=True, help="Print the two batch scripts, and submit nothing.")
def slurm(request: Request, resources: Resources, dry_run: bool) -> None:
    """Train on a Slurm cluster, with a learner job and an array of actor jobs."""
    from apex_mesh.cli.slurm.submit import submit

    submit(request, resources, dry_run)


@main.command()
@redis_options
@import_option
@display_options
def dashboard(address: Address, imports: tuple[str, ...], display: Display) -> None:
    """Show live plots of a run in visdom."""
    stop = start_role("dashboard")
    from apex_mesh.cli.dashboard.assets import check_display
    from apex_mesh.cli.dashboard.loop import run_dashboard
    from apex_mesh.common.protocol.broker import Broker

    check_display(display)
    with suppress(Stopped):
        run_dashboard(Broker(address, stop), display, imports, stop)


@main.command()
@click.argument("run_dir", required=False, type=click.Path(path_type=Path))
@redis_options
@json_option
def status(run_dir: Path | None, address: Address, as_json: bool) -> None:
    """Show the state of the run in RUN_DIR, live or ended, or else of the one in Redis."""
    from rich.console import Console

    from apex_mesh.cli.status import describe, read_status
    from apex_mesh.common.protocol.broker import Broker
    from apex_mesh.common.runs import records
    from apex_mesh.common.runs.folder import RunFolder

    if run_dir:
        found, name = records.read_status(RunFolder(run_dir)), str(run_dir)
    else:
        found, name = read_status(Broker(address, Stop(), patient=False)), address.run
    if as_json:
        click.echo(found.model_dump_json())
    else:
        Console(markup=False, highlight=False, emoji=False).print(describe(found, name))


@main.command()
@run_dirs_argument
@option("--output", type=FILE, default="curves.png", show_default=True, help="The picture.")
def plot(run_dirs: tuple[Path, ...], output: Path) -> None:
    """Draw the learning curves of one or more runs."""
    from apex_mesh.cli.plot import plot_runs
    from apex_mesh.common.runs.folder import runs_under

    plot_runs([run for path in run_dirs for run in runs_under(path)], output)
    click.echo(f"Wrote {output}.")


@main.command()
@run_dirs_argument
@option("--output", type=FILE, help="The picture (compare.png, if matplotlib is installed).")
@json_option
def compare(run_dirs: tuple[Path, ...], output: Path | None, as_json: bool) -> None:
    """Group runs by their settings, and compare the groups over seeds."""
    from importlib.util import find_spec

    from apex_mesh.cli.compare.curves import draw_groups
    from apex_mesh.cli.compare.groups import describe, group_runs
    from apex_mesh.common.runs.folder import runs_under

    with redirect_stdout(sys.stderr):  # it may have to play an env
        del sys.argv[1:]
        groups = group_runs([run for path in run_dirs for run in runs_under(path)])
    data = {"groups": [group.to_data() for group in groups]}
    click.echo(json.dumps(data) if as_json else describe(groups))
    if output or find_spec("matplotlib"):
        draw_groups(groups, output := output or Path("compare.png"))
        click.echo(f"Wrote {output}.", err=True)
    else:
        click.echo("For a picture of the curves, run: pip install matplotlib", err=True)


def scoring_options(command: Command) -> Command:
    return with_options(
        command,
        option(
            "--episodes", type=click.IntRange(1), help="How many (20, or more with constraints)."
        ),
        option("--seed", type=click.IntRange(0), help="The first episode's seed (an unused one)."),
        weights_option,
        controller_option,
        changes_option,
    )


@main.command()
@run_dir_argument
@option("--output", type=FILE, default="report.html", show_default=True, help="The page.")
@scoring_options
def report(run_dir: Path, output: Path, assignments: tuple[str, ...], **options: Any) -> None:
    """Write a page that says whether a run's policy is better than its controller."""
    from apex_mesh.cli.report.page import write_report
    from apex_mesh.common.base.tables import parse_assignments

    with _playing_an_env():
        verdict = write_report(run_dir, output, changes=parse_assignments(assignments), **options)
    click.echo(f"{verdict}\nWrote {output}.")


@main.command("eval")
@run_dir_argument
@scoring_options
@option("--video", type=FILE, help="Also film one episode, to a .gif or .mp4 file.")
@option(
    "--record", metavar="DATASET", help="Keep the episodes as a Minari dataset, by id or folder."
)
@option("--trace", type=FILE, help="Also write every step to this CSV file.")
@json_option
def score_policy(
    run_dir: Path,
    episodes: int | None,
    seed: int | None,
    weights: Any,
    controller: str | None,
    video: Path | None,
    record: str | None,
    trace: Path | None,
    assignments: tuple[str, ...],
    as_json: bool,
) -> None:
    """Score a run's saved policy on fresh episodes."""
    from apex_mesh.cli.evaluate import evaluate
    from apex_mesh.cli.score_table import describe
    from apex_mesh.common.base.tables import parse_assignments

    changes = parse_assignments(assignments)
    with _playing_an_env():
        score = evaluate(
            run_dir, episodes, seed, changes, video, weights, controller, record, trace
        )
    for written in filter(None, [video, trace, score.get("dataset")]):
        click.echo(f"Wrote {written}.", err=True)
    click.echo(json.dumps(score) if as_json else describe(score))


@main.command()
@run_dir_argument
@option(
    "--output", type=FILE, default="policy.pt2", show_default=True, help="A .pt2, .onnx or .c file."
)
@option(
    "--guard", is_flag=True, help="Decline on inputs that training never saw, as C always does."
)
@weights_option
@changes_option
def export(
    run_dir: Path, output: Path, guard: bool, weights: Any, assignments: tuple[str, ...]
) -> None:
    """Write a run's saved policy as a torch.export program, as ONNX or as C."""
    from apex_mesh.cli.export.command import export_policy
    from apex_mesh.common.base.tables import parse_assignments

    with _playing_an_env():
        description = export_policy(run_dir, output, parse_assignments(assignments), weights, guard)
    click.echo(description)


@main.command()
@click.argument("named", metavar="[ENV]", required=False)
@request_options(*task_options, *machine_options)
@option("--steps", type=click.IntRange(1), default=5000, help="Random steps (5,000, within 10 s).")
@json_option
def check(named: str | None, request: Request, steps: int, as_json: bool) -> None:
    """Try an env, report its faults, and suggest how to train on it."""
    from apex_mesh.common.runs.validation import parse_identity

    request.flags.update({"env.id": named} if named else {})
    env = parse_identity(request.tables()).env
    if is_fmu(env.id) and not env.kwargs:
        import_extra("fmpy", "fmpy", "An FMU")
        from apex_mesh.cli.check.fmu import describe_fmu

        text = describe_fmu(env.id)
        click.echo(json.dumps({"env": env.id, "text": text}) if as_json else text)
        return
    from apex_mesh.cli.check.command import check_env

    with _playing_an_env():
        report = check_env(request, steps)
    click.echo(report.model_dump_json() if as_json else "\n".join(report.lines()))
    sys.exit(1 if report.faults else 0)


@main.command()
@click.argument("name", required=False)
@option("--agent", metavar="NAME", help="Only this agent's presets.")
def presets(name: str | None, agent: str | None) -> None:
    """List the presets, or print all settings of the preset NAME as TOML."""
    from apex_mesh.cli.presets import list_presets, show_preset

    click.echo(show_preset(agent or "apex", name) if name else list_presets(agent), nl=False)


if __name__ == "__main__":
    main()
