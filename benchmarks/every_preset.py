"""Trains each shipped preset until it has clearly learned, and prints how far that is.

A preset for one cheap task plays that task. The others play Catch, in the form that they are for.
Evaluations are set to come often enough. Each result is saved as it comes,
and a second call goes on where the first stopped.
"""

from functools import partial
from pathlib import Path

import click
from harness import HERE, Result, Results, fresh_return, markdown, read_summary, trained

from apex_mesh.common.agents import AGENTS, agent_class
from apex_mesh.common.runs.presets import Preset, presets_of

CATCH_TARGET, CAP_SECONDS = 0.5, 900
OWN_TASKS = {
    "cartpole": ("CartPole-v1", 200),
    "acrobot": ("Acrobot-v1", -150),
    "lunarlander": ("LunarLander-v3", 50),
    "pendulum": ("Pendulum-v1", -400),
    "deepsea": ("apex/DeepSea-v0", 0.9),
    "swingup": ("apex/CartPoleSwingUp-v0", 10),
    "wordle": ("apex/Wordle-v0", 0, "--set=env.kwargs.words=100"),
    "pathfinding": ("apex/PathFinding-v0", -8),
}
"""The env, a score that no untrained policy has, and any options."""
LIGHTER = {
    ("r2d2", "paper"): ["agent.sequence=4", "agent.stride=4", "agent.burn_in=2"],
    ("dhc", "paper"): ["agent.burn_in=1", "agent.target_every=50"],
}
"""Their updates take a CPU many seconds, so their networks get fewer and shorter sequences."""
SMALL_REPLAY = ["replay.batch_size=32", "replay.warmup=5000"]


def task_for(agent: str, preset: Preset) -> tuple[object, ...]:
    if preset.name in OWN_TASKS:
        return OWN_TASKS[preset.name]
    if (agent, preset.name) == ("dhc", "paper"):
        return "apex/PathFinding-v0", 1, "--set=env.kwargs={agents=1, size=5, max_steps=12}"
    convolutions = preset.settings.get("network", {}).get("convolutions")
    shows = preset.name if preset.general else "pixels" if convolutions else "vector"
    options, handles = [f"--set=env.kwargs.shows={shows}"], agent_class(agent).handles
    options += ["--set=env.kwargs.continuous=true"] * (agent in ("sac", "dpg"))
    return f"catch_task:{'CatchAsTeam' if handles == 'team' else 'Catch'}", CATCH_TARGET, *options


def run(agent: str, preset: Preset, seed: int) -> Result:
    env, target, *options = task_for(agent, preset)
    options += f"--env={env}", f"--target-return={target}", f"--max-seconds={CAP_SECONDS}"
    options += ["--set=evaluation.every=50", "--set=evaluation.episodes=50"] * (
        preset.name not in OWN_TASKS
    )
    if lighter := LIGHTER.get((agent, preset.name)):
        options += (f"--set={setting}" for setting in lighter + SMALL_REPLAY)
    chosen = f"--agent={agent}", f"--preset={preset.name}", f"--seed={seed}", "--actors=1"
    with trained(*chosen, *options) as folder:
        summary = read_summary(folder)
        totals = {name: summary[name] for name in ("reached_target", "env_steps", "updates")}
        return {"env": env, "target": target, **totals, "fresh": fresh_return(folder, 100, seed)}


def table(results: Results) -> str:
    def cell(run: Result) -> str:
        missed = "" if run["reached_target"] else "missed in "
        return f"`{run['preset']}` {missed}{run['updates']:,}"

    rows = [[f"`{a}`", ", ".join(map(cell, results.having(agent=a)))] for a in AGENTS]
    return markdown(["Agent", "Updates until each preset has learned"], rows)


@click.command(help=__doc__)
@click.argument("output", type=click.Path(path_type=Path), default=HERE / "results/presets.jsonl")
@click.option("--agent", "agents", multiple=True, type=click.Choice(AGENTS), default=list(AGENTS))
@click.option("--preset", "names", multiple=True, help="Only those with these names.")
@click.option("--seed", default=101)
def main(output: Path, agents: list[str], names: list[str], seed: int) -> None:
    results = Results(output)
    for agent in agents:
        for name, preset in presets_of(agent).items():
            if name in names or not names:
                results.ensure(
                    partial(run, agent, preset, seed), agent=agent, preset=name, seed=seed
                )
    print(table(results))


if __name__ == "__main__":
    main()
