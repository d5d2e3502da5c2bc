"""Show how a trained policy finds a word.

apex train --agent a3c --env apex/Wordle-v0 --set env.kwargs.words=100 --run-dir runs/wordle
python examples/wordle.py runs/wordle WORD
"""

import click

from apex_mesh import load_policy


@click.command()
@click.argument("run_dir")
@click.argument("word")
def main(run_dir: str, word: str) -> None:
    policy = load_policy(run_dir, env_kwargs={"render_mode": "ansi"})
    env, over = policy.make_env(), False
    try:
        observation, info = env.reset(options={"goal": word})
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    while not over:
        observation, _, over, _, info = env.step(policy.act(observation, info))
    click.echo(env.render())
    click.echo("Found it." if info["is_success"] else f"Missed {word.upper()}.")


if __name__ == "__main__":
    main()
