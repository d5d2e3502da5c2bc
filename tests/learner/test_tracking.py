import json
import urllib.request
from contextlib import suppress
from typing import ClassVar

import pytest

from apex_mesh import load_policy
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.learner.tracking.follower import Follower
from apex_mesh.learner.tracking.trackers import TRACKERS, Tracker
from support.commands import free_port, read_metrics, read_summary
from support.parts import wait_until
from support.rig import run_with_actor

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
TRAIN = "apex", "train", "--run-dir=run", "--actors=1"


class Flaky(Tracker):
    """Every third call fails."""

    calls: ClassVar = []
    heard: ClassVar = []

    def __init__(self, earlier_id, folder):
        self.id = earlier_id or f"run {len(self.heard)}"
        self.hear("open", None)

    def hear(self, kind, content):
        self.calls.append(kind)
        if len(self.calls) % 3 == 1:
            raise ConnectionError("it is down")
        self.heard.append((self.id, kind, content))

    def describe(self, settings):
        self.hear("settings", settings["stop.max_updates"])

    def log(self, row):
        self.hear(row.state, row.train_seconds)

    def close(self, last, files):
        self.hear("files", [file.name for file in files])


def test_each_row_reaches_one_tracked_run_once_across_faults_and_resumes(rig, monkeypatch):
    monkeypatch.setitem(TRACKERS, "flaky", Flaky)
    for limit in 40, 80:
        limits = f"stop.max_updates={limit}", "evaluation.every=5"
        run_with_actor(rig, rig.learner(*limits, opened=False))
        follower = Follower(RunFolder(rig.folder / "run"), "flaky")
        assert any(follower.step(is_last=True) for _ in range(100))

    def heard(kind):
        return [content for _, own, content in Flaky.heard if own == kind]

    rows = read_metrics(rig.folder / "run")
    assert heard("running") == sorted({r["train_seconds"] for r in rows if r["state"] == "running"})
    assert ({run for run, *_ in Flaky.heard}, heard("settings")) == ({"run 0"}, [40, 80])
    assert heard("files")[-1] == ["config.toml", "summary.json", "best.policy", "final.policy"]


@pytest.mark.trackers
@pytest.mark.timeout(600)
def test_mlflow_shows_one_run_though_it_was_down_and_the_run_was_killed(
    commands, tmp_path, monkeypatch
):
    url = f"http://127.0.0.1:{(port := free_port())}"
    for name, value in (OFFLINE | {"MLFLOW_TRACKING_URI": url}).items():
        monkeypatch.setenv(name, value)
    from mlflow import MlflowClient

    def answers():
        with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
            return True

    def sent():
        path = tmp_path / "run/tracking.json"
        return path.exists() and json.loads(path.read_text())["train_seconds"] > 0

    output = commands.run(*TRAIN, "--track=mlflow", "--max-seconds=2")
    assert ("Cannot reach mlflow" in output, "The same command sends it" in output) == (True, True)
    store = "--backend-store-uri=sqlite:///mlflow.db"
    commands.start("mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1", store)
    wait_until(answers, 180)
    commands.run(*TRAIN, "--max-seconds=2")
    assert sent()
    rows, killed = len(read_metrics(tmp_path / "run")), commands.start(*TRAIN)
    wait_until(lambda: len(read_metrics(tmp_path / "run")) > rows + 20)
    killed.kill()
    wait_until(lambda: not RunFolder(tmp_path / "run").has_a_learner)
    commands.run(*TRAIN, f"--max-seconds={read_summary(tmp_path / 'run')['train_seconds'] + 3}")

    client, summary = MlflowClient(), read_summary(tmp_path / "run")
    (run,) = client.search_runs([client.get_experiment_by_name("apex-mesh").experiment_id])
    assert (run.info.status, run.data.params["env.id"]) == ("FINISHED", "CartPole-v1")
    assert run.data.metrics["best_return"] == summary["best_return"]
    steps = {point.step for point in client.get_metric_history(run.info.run_id, "updates")}
    assert steps >= {row["env_steps"] for row in read_metrics(tmp_path / "run")}
    download = client.download_artifacts(run.info.run_id, "", str(tmp_path / "download"))
    assert load_policy(download, weights="final").act([0, 0, 0, 0]) in (0, 1)


@pytest.mark.trackers
def test_mlflow_takes_an_experiments_id_and_says_if_that_was_deleted(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    monkeypatch.setenv(
        "MLFLOW_EXPERIMENT_ID", own := (client := MlflowClient()).create_experiment("a")
    )
    assert client.get_run(TRACKERS["mlflow"](None, tmp_path).id).info.experiment_id == own
    client.delete_experiment(own)
    with pytest.raises(ConfigError, match="'a' has been deleted"):
        TRACKERS["mlflow"](None, tmp_path)


@pytest.mark.trackers
def test_wandb_keeps_one_id_across_a_resume_in_its_offline_mode(commands, tmp_path):
    for seconds in 2, 4:
        options = "--track=wandb", f"--max-seconds={seconds}"
        assert "lacks" not in commands.run(*TRAIN, *options, WANDB_MODE="offline", **OFFLINE)
    parts = sorted((tmp_path / "run/wandb").glob("offline-run-*"))
    tracked = json.loads((tmp_path / "run/tracking.json").read_text())["id"]
    assert [part.name.rpartition("-")[2] for part in parts] == [tracked] * 2
    log = (parts[-1] / f"run-{tracked}.wandb").read_bytes()
    assert all(word in log for word in (b"CartPole-v1", b"eval_return", b"final.policy"))
    assert load_policy(parts[-1] / "files").act([0, 0, 0, 0]) in (0, 1)
