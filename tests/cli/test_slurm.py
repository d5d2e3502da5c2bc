import re
import shlex
import time

import pytest
from click.testing import CliRunner

from apex_mesh.cli.__main__ import main
from apex_mesh.cli.slurm.cluster import device_option, own_id
from support.commands import Commands, read_metrics, read_summary
from support.parts import wait_until
from support.slurm import slurm, start_cluster

# Its episodes grow long only once a file exists, so the test decides when the target is in reach.
ENV = """
import os, time, gymnasium

class Gated(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        seen, reward, ended, _, info = self.env.step(action)
        time.sleep(0.002)
        self.steps += 1
        return seen, reward, ended, self.steps >= (120 if os.path.exists("open") else 100), info

    def reset(self, **options):
        self.steps = 0
        return self.env.reset(**options)
"""


def dry_run(*options):
    return CliRunner().invoke(main, ["slurm", "--dry-run", *options])


def test_a_dry_run_shows_both_scripts_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("APEX_REDIS_PASSWORD", "hunter2")
    folder = tmp_path / "a run; 100%"
    options = "--actors=9", "--envs=3", "--learner-sbatch=--gpus=1", "--actor-sbatch=--mem=4G"
    text = dry_run(f"--run-dir={folder}", *options).output
    _, learner, actors = text.split("#!/bin/sh\n")
    assert ("#SBATCH --gpus=1" in learner, "--gpus" in actors) == (True, False)
    assert all(f"#SBATCH {line}\n" in actors for line in ("--array=1-9", "--mem=4G", "--requeue"))
    assert shlex.split(actors.splitlines()[-1])[-3:] == ["actor", str(folder), "--envs=3"]
    assert "100%%/slurm/actor-%a.log" in actors
    assert ("hunter2" in text, folder.exists()) == (False, False)


@pytest.mark.parametrize(
    ("text", "minutes", "warning"),
    [
        ("2", 2, 30),
        ("2:30", 3, 37),
        ("4:00:00", 240, 180),
        ("1-2", 1560, 180),
        ("1-0:30", 1470, 180),
    ],
)
def test_time_is_read_as_sbatch_reads_it(text, minutes, warning):
    script = dry_run(f"--time={text}").output
    assert f"--time={minutes}\n#SBATCH --signal=B:USR1@{warning}\n" in script


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--time=2h", "HOURS:MINUTES:SECONDS"),
        ("--set=replay.alpah=1", "Did you mean"),
        ("--actor-sbatch=--mem=1\nrm x", "line break"),
        ("--learner-sbatch=--job-name=mine", "by their names"),
        ("--learner-sbatch=--comment it's", "quote is not closed"),
    ],
)
def test_a_mistake_is_named_before_anything_is_queued(option, message):
    answer = dry_run(option)
    assert (answer.exit_code, message in answer.output) == (2, True)


def test_a_value_that_only_its_preset_allows_is_taken():
    assert dry_run("--env=ALE/Pong-v5", "--set=replay.warmup=250000").exit_code == 0


def test_a_value_with_spaces_stays_one_option():
    assert "#SBATCH --comment='a b'\n" in dry_run("--actor-sbatch=--comment=a b").output


def test_a_task_of_an_array_requeues_only_itself():
    job = {"SLURM_JOB_ID": "7"}
    task = job | {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "4"}
    assert (own_id(job), own_id(task)) == ("7", "7_4")


def test_a_job_with_a_gpu_insists_on_it_unless_a_device_was_named():
    holding, named = {"SLURM_JOB_GPUS": "0"}, {"run": {"device": "cpu"}}
    assert [device_option(*case) for case in (({}, holding), (named, holding), ({}, {}))] == [
        ["--device=cuda"],
        [],
        [],
    ]


def test_a_missing_redis_is_found_before_the_queue(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "redis-server" in CliRunner().invoke(main, ["slurm", f"--run-dir={tmp_path}"]).output


@pytest.fixture
def cluster(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    start_cluster(daemons := Commands(tmp_path_factory.mktemp("slurm")), monkeypatch)
    yield
    slurm("scancel", "--me")
    wait_until(lambda: not slurm("squeue", "--noheader"), 120)
    daemons.end_all()


@pytest.mark.cluster
@pytest.mark.timeout(1200)
def test_a_run_reaches_its_target_across_a_time_limit_a_preemption_and_a_lost_actor(
    cluster, commands, tmp_path
):
    def log(name="learner"):
        return path.read_text() if (path := tmp_path / f"run/slurm/{name}.log").exists() else ""

    def gets_on_with(actors):
        def updates():
            return [r["updates"] for r in read_metrics(tmp_path / "run") if r["actors"] == actors]

        before = max(updates(), default=0)
        wait_until(lambda: max(updates(), default=0) > before, 400)

    (tmp_path / "gated.py").write_text(ENV)
    task = "--env=gated:Gated", "--target-return=110", "--run-dir=run", "--envs=4"
    task += ("--set=evaluation.episodes=5",)  # a job is short, and scores must fit in one
    command = "apex", "slurm", *task, "--actors=2", "--cpus=1", "--time=2"
    learner, actors = re.findall(r"job (\d+)", commands.run(*command))
    assert "already" in commands.run(*command, expect=2)
    gets_on_with(3)
    slurm("scancel", f"{actors}_1")
    wait_until(lambda: "time limit is near" in log() and "Resuming after" in log(), 400)
    gets_on_with(2)
    slurm("scontrol", "requeue", learner)  # as a preemption does
    wait_until(lambda: log().count("Resuming after") >= 2, 400)
    gets_on_with(2)
    (tmp_path / "open").touch()
    wait_until(lambda: time.sleep(1) or not slurm("squeue", "--noheader"), 600)
    print(log(), log("actor-2"))
    assert read_summary(tmp_path / "run")["reached_target"]
    assert log().count("Suspended after") >= 2


@pytest.mark.cluster
@pytest.mark.timeout(600)
def test_a_run_finishes_in_a_hidden_partition_with_variables_set_against_it(
    cluster, commands, tmp_path
):
    against = {"SQUEUE_STATES": "CD", "SQUEUE_PARTITION": "all", "SCANCEL_STATE": "PENDING"}
    against |= {"SBATCH_PARTITION": "absent", "SBATCH_ARRAY_INX": "1-3", "SBATCH_EXPORT": "NONE"}
    against |= {"SBATCH_OUTPUT": "/dev/null", "SBATCH_WAIT": "1", "SLURM_ARRAY_JOB_ID": "999"}
    command = "apex", "slurm", "--run-dir=run", "--actors=1", "--cpus=1", "--max-seconds=40"
    commands.run(*command, "--partition=hidden", **against)
    assert "already" in commands.run(*command, expect=2, **against)
    wait_until(lambda: time.sleep(1) or not slurm("squeue", "--all", "--noheader"), 300)
    assert read_summary(tmp_path / "run")["state"] == "finished"
    assert read_metrics(tmp_path / "run")[-2]["actors"] == 2, "the actor's job stayed to the end"
    assert (tmp_path / "run/slurm/learner.log").read_text().count("Training apex") == 1


@pytest.mark.cluster
@pytest.mark.timeout(600)
def test_actors_end_when_the_learner_is_cancelled(cluster, commands, tmp_path):
    answer = commands.run("apex", "slurm", "--run-dir=run", "--actors=1", "--cpus=1")
    wait_until(lambda: any(row["actors"] == 2 for row in read_metrics(tmp_path / "run")), 200)
    slurm("scancel", re.search(r"job (\d+)", answer)[1])
    wait_until(lambda: time.sleep(1) or not slurm("squeue", "--noheader"), 120)
    assert read_summary(tmp_path / "run")["state"] == "suspended"
