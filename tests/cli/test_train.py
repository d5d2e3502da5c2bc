"""`apex train`, with real processes and real signals."""

import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from apex_mesh import load_policy
from support.commands import is_running, read_metrics, read_summary
from support.parts import wait_until

CONTRACT = {
    *("env_steps", "episodes", "updates", "actors", "replay_size", "replay_bytes"),
    *("samples_per_insert", "queue_length", "rejected_messages", "train_seconds"),
    *("best_return", "reached_target", "bottleneck"),
}


def latest(folder):
    return (read_metrics(folder) or [{"updates": 0, "actors": 0}])[-1]


def test_it_solves_cartpole_and_leaves_a_policy(commands, tmp_path):
    output = commands.run("apex", "train", "--target-return=475", "--max-seconds=120")
    assert "preset 'cartpole'" in output
    folder = tmp_path / "runs/default-apex-CartPole-v1-0"
    summary = read_summary(folder)
    assert summary.keys() >= CONTRACT
    assert summary["reached_target"]
    assert summary["best_return"] >= 475
    assert summary["rejected_messages"] == summary["lost_messages"] == 0
    assert tomllib.loads((folder / "config.toml").read_text())["stop"]["target_return"] == 475

    scores = json.loads(commands.run("apex", "eval", folder, "--episodes=30", "--json"))
    assert len(scores["returns"]) == 30
    assert scores["mean_return"] > 350

    policy, total = load_policy(folder), 0
    env = policy.make_env()
    for seed in range(5):
        policy.reset()
        (observation, info), over = env.reset(seed=seed), False
        while not over:
            observation, reward, terminal, timeout, info = env.step(policy.act(observation, info))
            total, over = total + reward, terminal or timeout
    assert total / 5 > 300

    commands.run("apex", "train", "--target-return=475")
    assert read_summary(folder)["updates"] == summary["updates"]


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.long), signal.SIGKILL]
)
def test_a_signal_saves_the_run_and_leaves_no_process(commands, tmp_path, number):
    folder = tmp_path / "my rün"
    launcher = commands.start("apex", "train", "--run-dir", folder, "--actors=1")
    wait_until(lambda: latest(folder)["updates"])
    children = psutil.Process(launcher.pid).children()
    assert len(children) == 6, "Redis, the actor and the learner, each with its guard"
    launcher.send_signal(number)
    if number == signal.SIGKILL:
        wait_until(lambda: not any(map(is_running, children)))
    else:
        assert launcher.wait(60) == 0, launcher.output()
        assert not any(map(is_running, children))
    suspended = read_summary(folder)
    assert suspended["state"] == "suspended"

    if number == signal.SIGINT:
        goal = suspended["updates"] + 50
        output = commands.run("apex", "train", "--run-dir", folder, f"--max-updates={goal}")
        assert f"Resuming after {suspended['updates']} updates" in output
        assert f"replay holds {suspended['replay_size']} steps again" in output
        assert read_summary(folder)["updates"] == goal
        for name in "env_steps", "train_seconds":
            history = [row[name] for row in read_metrics(folder)]
            assert history == sorted(history)


@pytest.mark.parametrize(
    "actors", [2, pytest.param(1, marks=pytest.mark.long), pytest.param(8, marks=pytest.mark.long)]
)
def test_the_replay_ratio_holds_for_any_fleet(commands, tmp_path, actors):
    settings = "replay.samples_per_insert=6 'replay.batch_size = 128'"
    commands.start("apex", "train", "--run-dir=run", APEX_ACTORS=str(actors), APEX_SET=settings)
    folder = tmp_path / "run"
    start = wait_until(
        lambda: (row := latest(folder))["actors"] == actors and row["updates"] and row
    )
    end = wait_until(lambda: (row := latest(folder))["updates"] > start["updates"] + 1000 and row)
    samples = 128 * (end["updates"] - start["updates"])
    assert samples / (end["env_steps"] - start["env_steps"]) == pytest.approx(6, rel=0.1)
    assert end["samples_per_insert"] == pytest.approx(6, rel=0.1)


def test_an_env_in_the_working_directory_trains_with_live_progress(tmp_path):
    (tmp_path / "mine.py").write_text("from support.envs import Masked as make")
    (tmp_path / "redis.py").write_text("raise SystemExit('a file of the user shadowed a library')")
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [Path(sys.executable).with_name("apex"), "train", "--env=mine:make", "--max-seconds=2"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "TERM": "xterm"},
        stdout=terminal,
        stderr=terminal,
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as reader:  # noqa: PTH123
        while chunk := reader.read(4096):
            shown += chunk
    assert process.wait() == 0, shown
    assert all(word in shown for word in (b"steps/s", b"updates/s", b"loss", b"best", b" left"))


def test_an_env_that_raises_ends_the_run_with_its_traceback(commands):
    output = commands.run("apex", "train", "--env=support.envs:Broken", "--actors=1", expect=1)
    assert (output.count("Traceback"), output.count("File ")) == (1, 1)
    assert "The env fails every time: ZeroDivisionError: the simulator broke" in output


@pytest.fixture
def scratch():
    """Its path is short enough for a socket's."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


def test_ctrl_c_gets_out_of_an_env_that_blocks(commands, scratch):
    launcher = commands.start("apex", "train", "--env=support.envs:Stuck", TMPDIR=scratch)
    wait_until(lambda: any(log.read_text() for log in Path(scratch).glob("*/env.log")))
    family = psutil.Process(launcher.pid).children(recursive=True)
    launcher.send_signal(signal.SIGINT)
    assert (launcher.wait(60), "connecting" in launcher.output()) == (0, True)
    wait_until(lambda: not any(map(is_running, family)))


def test_it_goes_on_after_each_of_its_children_is_killed(commands, tmp_path):
    folder, often = tmp_path / "run", "--set=learner.checkpoint_seconds=0.5"
    launcher = commands.start("apex", "train", "--run-dir=run", "--actors=1", often)
    for role in "apex_mesh.actor", "-server", "apex_mesh.learner", None:
        goal = latest(folder)["updates"] + 300
        wait_until(lambda goal=goal: latest(folder)["updates"] > goal)
        if role:
            children = psutil.Process(launcher.pid).children()
            next(child for child in children if role in " ".join(child.cmdline())).kill()
    assert launcher.output().count("killed by signal 9 (SIGKILL). Starting it again") == 3
    wait_until(lambda: "steps again" in launcher.output())
    launcher.terminate()
    assert launcher.wait(60) == 0
    for name in "env_steps", "updates", "train_seconds":
        history = [row[name] for row in read_metrics(folder)]
        assert history == sorted(history)


def test_a_slow_env_is_sized_scored_and_resumed_with_no_settings(commands, tmp_path):
    options = "--env=support.envs:Constant", "--set=env.kwargs.sleep=0.02", "--run-dir=run"
    output = commands.run("apex", "train", *options, "--envs=6", "--max-updates=50")
    assert "6 under 1 actor, each in its own process" in output
    summary, chosen = read_summary(tmp_path / "run"), (tmp_path / "run/config.toml").read_text()
    assert (summary["best_return"], summary["rejected_messages"]) == (5, 0)
    assert summary["score_source"] in ("training", "evaluation")

    launcher = commands.start("apex", "train", "--run-dir=run")
    wait_until(lambda: latest(tmp_path / "run")["updates"] > 60)
    family = psutil.Process(launcher.pid).children(recursive=True)
    with_torch = [p for p in family if any("libtorch" in m.path for m in p.memory_maps())]
    assert len(with_torch) == 2, "the learner and the actor"
    launcher.terminate()
    assert launcher.wait(60) == 0
    wait_until(lambda: not any(map(is_running, family)))
    assert (tmp_path / "run/config.toml").read_text() == chosen.replace("max_updates = 50\n", "")
