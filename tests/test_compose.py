"""The compose files. Tests marked `compose` build the image and run it."""

import json
import os
import secrets
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from apex_mesh import load_policy
from apex_mesh.learner.__main__ import main as learner_command
from support.browser import ASSETS
from support.commands import free_port
from support.parts import wait_until

ROOT = Path(__file__).parents[1]
PROGRAM = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
if (
    not shutil.which(PROGRAM[0])
    or subprocess.run([*PROGRAM, "version"], capture_output=True).returncode
):
    pytest.skip("needs Docker Compose", allow_module_level=True)


class Project:
    def __init__(self, *overrides, **variables):
        files = [f"--file={ROOT / name}" for name in ("docker-compose.yml", *overrides)]
        name = f"--project-name=apex-test-{secrets.token_hex(3)}"
        self.command = [*PROGRAM, name, f"--env-file={os.devnull}", *files]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("APEX_")}
        self.variables = inherited | variables

    def __call__(self, *arguments, check=True, **variables):
        done = subprocess.run(
            [*self.command, *arguments],
            env=self.variables | variables,
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def services(self):
        return json.loads(self("config", "--format=json").stdout)["services"]

    def status(self):
        answer = self("exec", "-T", "dashboard", "apex", "status", "--json", check=False)
        return json.loads(answer.stdout or "{}")

    def containers(self, *services):
        listing = self("ps", "--all", "--format=json", *services).stdout
        return [json.loads(line) for line in listing.splitlines()]


def test_by_default_only_the_dashboard_is_published_and_only_to_this_machine():
    services = Project().services()
    ports = {
        n: [(p["host_ip"], p["published"]) for p in s.get("ports", [])] for n, s in services.items()
    }
    assert ports == {"redis": [], "learner": [], "actor": [], "dashboard": [("127.0.0.1", "8097")]}
    assert all("healthcheck" in service and "restart" in service for service in services.values())


def test_every_training_option_passes_through():
    names = [p.envvar for p in learner_command.params if p.envvar and "REDIS" not in p.envvar]
    given = {name: f"a b {name}" for name in names}
    assert given.items() <= Project(**given).services()["learner"]["environment"].items()


def test_the_gpu_goes_to_the_learner_alone():
    services = Project("compose.gpu.yml").services()
    (device,) = services["learner"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]
    assert [n for n, s in services.items() if "TORCH" in s.get("build", {}).get("args", {})] == [
        "learner"
    ]


def test_redis_opens_to_other_machines_only_with_the_users_own_password():
    refusal = Project("compose.remote.yml")("config", check=False)
    assert refusal.returncode
    assert "APEX_REDIS_PASSWORD" in refusal.stderr
    services = Project("compose.remote.yml", APEX_REDIS_PASSWORD="mine").services()
    assert services["redis"]["ports"][0]["published"] == "6379"
    assert services["redis"]["environment"]["REDISCLI_AUTH"] == "mine"
    assert services["actor"]["environment"]["APEX_REDIS_PASSWORD"] == "mine"


def test_the_example_mounts_an_env_where_each_role_finds_it():
    services = Project("examples/compose.courier.yml").services()
    for role in "learner", "actor", "dashboard":
        mounts = {volume["target"]: volume["source"] for volume in services[role]["volumes"]}
        assert mounts["/work/courier.py"] == str(ROOT / "examples/courier.py")
        assert services[role]["environment"]["APEX_IMPORT"] == "courier"


def test_roles_that_a_shutdown_stops_count_as_failed_and_finished_ones_do_not(commands, rig):
    services, place = Project().services(), {"APEX_REDIS_URL": rig.address.url}
    place |= {"APEX_RUN": rig.address.run, "APEX_RUN_DIR": "run"}
    actors = [commands.start(*services["actor"]["command"], **place) for _ in range(2)]
    learner = commands.start(*services["learner"]["command"], **place)
    wait_until(lambda: all("serves run" in actor.output() for actor in actors))
    for role in learner, actors[0]:
        role.terminate()
        assert role.wait(60) == 143
    commands.run(*services["learner"]["command"], "--max-updates=1", **place)
    assert actors[1].wait(60) == 0


@pytest.mark.compose
@pytest.mark.timeout(1800)
def test_a_mounted_env_is_solved(project):
    project.command.append(f"--file={ROOT / 'examples/compose.courier.yml'}")
    project("up", "--detach", "--build", "--scale=actor=2", APEX_TARGET_RETURN="1")
    status = wait_until(lambda: (now := project.status()).get("reached_target") and now, 300)
    assert status["env"] == "courier:Courier"


@pytest.fixture
def project(tmp_path):
    assets = {"services": {"dashboard": {"volumes": [f"{ASSETS}:/assets:ro"]}}}
    (tmp_path / "assets.json").write_text(json.dumps(assets))
    project = Project(
        tmp_path / "assets.json",
        APEX_VISDOM_ASSETS="/assets",
        APEX_VISDOM_PORT=str(free_port()),
        APEX_REDIS_PASSWORD='it\'s a "pass" $word @/#',
    )
    yield project
    print(project("logs", "--tail=20").stdout)
    # The roles' tags name one image, and Compose's parallel removals of it may race.
    project("down", "--volumes", "--rmi=local", check=False)


@pytest.mark.compose
@pytest.mark.timeout(1800)
def test_a_fleet_scales_resumes_and_finishes(project, tmp_path):
    def status_when(condition):
        return wait_until(lambda: (found := project.status()) and condition(found) and found, 300)

    def ladder_spans(count):
        """Together the actors hold each place of one ladder for that many, once."""

        def holds(status):
            epsilons = sorted(e for actor in status["fleet"] for e in actor["exploration"])
            places = [0.9 ** (1 + 10 * i / (64 * count - 1)) for i in range(64 * count)]
            return epsilons == pytest.approx(sorted(places))

        return status_when(holds)

    project("up", "--detach", "--build", "--scale=actor=8")
    fleet = ladder_spans(8)["fleet"]
    assert len({actor["actor"] for actor in fleet}) == len({actor["host"] for actor in fleet}) == 8
    status_when(lambda status: (status["best_return"] or 0) >= 475)
    for count in 3, 8:
        project("up", "--detach", f"--scale=actor={count}")
        before = ladder_spans(count)
    wait_until(lambda: {c["Health"] for c in project.containers()} == {"healthy"}, 300)
    url = f"http://127.0.0.1:{project.variables['APEX_VISDOM_PORT']}/win_data"
    with urllib.request.urlopen(url, b'{"eid": "main", "win": null}') as answer:
        assert {"Loss", "Memory", "frame"} <= json.load(answer).keys()
    assert project("exec", "-T", "learner", "id", "-u").stdout == "1000\n"
    stranger = project("exec", "-T", "redis", "env", "-u", "REDISCLI_AUTH", "redis-cli", "ping")
    assert "NOAUTH" in stranger.stdout

    project("down")
    project("up", "--detach", "--scale=actor=8")
    resumed = status_when(lambda status: status["actors"] == 8)
    assert resumed["updates"] >= before["updates"] > 0
    assert "Resuming after" in project("logs", "learner").stdout
    status_when(lambda status: status["updates"] > resumed["updates"])

    project("up", "--detach", "--scale=actor=8", APEX_TARGET_RETURN="475")
    roles = "learner", "actor"
    wait_until(lambda: {c["State"] for c in project.containers(*roles)} == {"exited"}, 300)
    project("cp", "learner:/work/runs/default-apex-CartPole-v1-0", str(tmp_path / "run"))
    assert [(c["State"], c["ExitCode"]) for c in project.containers(*roles)] == [("exited", 0)] * 9
    assert json.loads((tmp_path / "run/summary.json").read_text())["reached_target"]
    assert (
        load_policy(tmp_path / "run").act([0, 0, 0.1, 1.0]) == 1
    )  # it pushes under a falling pole


@pytest.mark.compose
@pytest.mark.timeout(1800)
def test_three_lines_add_a_simulator_to_the_image(tmp_path):
    def docker(*words):
        return subprocess.run(
            ["docker", *map(str, words)], check=True, stdout=subprocess.PIPE
        ).stdout

    base, recipe = f"apex-test-{secrets.token_hex(3)}", tmp_path / "Dockerfile"
    recipe.write_text((ROOT / "examples/Dockerfile").read_text().replace("apex-mesh", base))
    docker("build", f"--tag={base}", ROOT)
    docker("build", f"--tag={base}:courier", f"--file={recipe}", ROOT / "examples")
    check = "apex", "check", "--env=courier:Courier", "--json"
    assert json.loads(docker("run", "--rm", f"{base}:courier", *check))["faults"] == []
    docker("rmi", f"{base}:courier", base)
