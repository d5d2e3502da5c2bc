"""The chart, with Helm, a real API server, and its containers' commands as local processes."""

import base64
import json
import os
import shutil
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest

from support.browser import ASSETS
from support.commands import Commands, free_port, read_summary
from support.parts import wait_until

ROOT = Path(__file__).parents[1]
CHART = ROOT / "deploy/helm"
RUN = (
    "--set-json",
    'training=["--env=CartPole-v1", "--set=env.kwargs={}", "--max-steps", 1000000000]',
)


def output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert (done.returncode, "Warning" in done.stderr) == (0, False), done.stdout + done.stderr
    return done.stdout


def objects(kinds):
    return json.loads(output("kubectl", "get", kinds, "--output=json"))["items"]


def pods():
    return [item["spec"]["template"]["spec"] for item in objects("jobs,deployments")]


def containers():
    return {container["name"]: container for pod in pods() for container in pod["containers"]}


def make_password(commands):
    """Runs the first container of Redis's pod, with its service account's token."""
    (pod,) = (own for own in pods() if "initContainers" in own)
    token = output("kubectl", "create", "token", pod["serviceAccountName"])
    (commands.folder / "token").write_text(token)
    shutil.copy(commands.folder / "certs/apiserver.crt", commands.folder / "ca.crt")
    commands.run(*pod["initContainers"][0]["command"], *pod["initContainers"][0]["args"])


def test_the_package_the_chart_and_the_changelog_name_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert f"version: {version}\nappVersion: {version}\n" in (CHART / "Chart.yaml").read_text()
    assert f"image: apex-mesh:{version}\n" in (CHART / "values.yaml").read_text()
    assert (ROOT / "CHANGELOG.md").read_text().split("\n## ")[1].split()[0] == version


@pytest.fixture
def api_server(tmp_path_factory, monkeypatch):
    """It holds the default namespace to the strictest of the Pod Security Standards."""
    servers, (client, peer, port) = (
        Commands(tmp_path_factory.mktemp("api")),
        [free_port() for _ in "abc"],
    )
    folder, etcd = servers.folder, f"http://127.0.0.1:{client}"
    urls = f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"
    servers.start("etcd", *urls, f"--listen-peer-urls=http://127.0.0.1:{peer}")
    servers.run("openssl", "genrsa", "-out", "key.pem", "2048")
    (folder / "tokens.csv").write_text("secret,admin,1,system:masters\n")
    servers.start(
        *("kube-apiserver", f"--etcd-servers={etcd}", f"--secure-port={port}", "--cert-dir=certs"),
        *(
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--token-auth-file=tokens.csv",
        ),
        *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
        *("--service-account-issuer=test", "--endpoint-reconciler-type=none"),
        "--authorization-mode=RBAC",
    )
    server = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": "secret"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").touch(0o600)
    (folder / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(folder / "config"))
    strict = "kubectl", "label", "namespace/default", "pod-security.kubernetes.io/warn=restricted"
    wait_until(lambda: not subprocess.run(strict, capture_output=True).returncode, 120)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
    yield partial(make_password, servers)
    servers.started.reverse()
    servers.end_all()


@pytest.mark.cluster
def test_an_api_server_accepts_the_chart_and_its_upgrades(api_server):
    def upgrade(*options):
        output("helm", "upgrade", "--install", "apex", CHART, *options)
        api_server()
        (secret,) = (s for s in objects("secrets") if s["type"] == "Opaque")
        return secret["data"], {job["metadata"]["name"]: job["spec"] for job in objects("jobs")}

    output("helm", "lint", "--strict", CHART)
    assert output("helm", "template", CHART) == output("helm", "template", CHART)
    password, jobs = upgrade(*RUN)
    actions = {
        job.get("completionMode"): job["podFailurePolicy"]["rules"][-1]["action"]
        for job in jobs.values()
    }
    assert actions == {"Indexed": "Ignore", "NonIndexed": "FailJob"}
    kept, scaled = upgrade(*RUN, "--set=actors.count=50")
    assert (kept, scaled.keys()) == (password, jobs.keys())
    assert sorted(job["parallelism"] for job in scaled.values()) == [1, 50]
    kept, others = upgrade("--set=learner.gpus=1,actors.envs=3", "--set=training={--seed=$(HOME)}")
    assert (kept, others.keys() & jobs.keys(), len(others)) == (password, set(), 2)
    assert containers()["learner"]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert {"name": "APEX_DEVICE", "value": "cuda"} in containers()["learner"]["env"]
    assert containers()["learner"]["args"] == ["--seed=$$(HOME)"]
    output("helm", "uninstall", "apex")
    (claim,) = objects("persistentvolumeclaims,jobs")
    assert "deletionTimestamp" not in claim["metadata"]


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_what_it_renders_reaches_the_target_as_local_processes(api_server, commands, tmp_path):
    """Only the Service's name is replaced, so Redis and the dashboard need their usual ports."""

    def variables(container):
        secrets = {s["metadata"]["name"]: s["data"] for s in objects("secrets")}
        own = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        for entry in container["env"]:
            own[entry["name"]] = entry.get("value", "")
            if source := entry.get("valueFrom", {}).get("secretKeyRef"):
                own[entry["name"]] = base64.b64decode(
                    secrets[source["name"]][source["key"]]
                ).decode()
        return own | {"APEX_REDIS_HOST": "127.0.0.1", "APEX_VISDOM_ASSETS": str(ASSETS)}

    def start(name):
        container = containers()[name]
        return commands.start(
            *container["command"], *container.get("args", []), **variables(container)
        )

    def probes_pass(name):
        container = containers()[name]
        probes = (probe["exec"]["command"] for key, probe in container.items() if "Probe" in key)
        return all(commands.start(*probe, **variables(container)).wait() == 0 for probe in probes)

    output("helm", "install", "apex", CHART, *RUN)
    api_server()
    start("redis")
    wait_until(lambda: probes_pass("redis"))
    assert not any(map(probes_pass, ["learner", "actor", "dashboard"]))
    roles = {name: start(name) for name in ("actor", "learner", "dashboard")}
    wait_until(lambda: all(map(probes_pass, roles)), 120)
    for name in "actor", "learner":  # as an eviction does, or the upgrade that follows
        roles[name].terminate()
        assert roles[name].wait(120) == 143

    output(
        "helm", "upgrade", "apex", CHART, "--set=training={--env=CartPole-v1,--target-return=475}"
    )
    roles = [start(name) for name in ("actor", "actor", "learner")]
    assert [role.wait(300) for role in roles] == [0] * 3
    assert read_summary(tmp_path / "runs/run")["reached_target"]
    assert start("actor").wait(60) == 0, "one that is scheduled too late ends as well"
