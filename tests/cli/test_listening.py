import re
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from apex_mesh.cli.listening import listen_at
from apex_mesh.cli.private_redis import private_redis
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop
from apex_mesh.common.protocol.broker import Broker
from support.commands import read_metrics, read_summary
from support.parts import wait_until

ENV = "import gymnasium\ndef make():\n    return gymnasium.make({!r})\n"
PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/bin"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("APEX_REDIS_PASSWORD", raising=False)
    return tmp_path


@pytest.mark.parametrize("place", ["6380", "127.0.0.1", ":6380", "127.0.0.1:x", "127.0.0.1:70000"])
def test_a_malformed_address_is_refused(place):
    with pytest.raises(ConfigError, match="HOST:PORT"):
        listen_at(place)


def test_a_port_in_use_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(ConfigError, match="in use"),
    ):
        listen_at(f"127.0.0.1:{taken.getsockname()[1]}")


def test_a_password_is_made_once_and_only_its_owner_reads_it(home, monkeypatch):
    first, second = listen_at("127.0.0.1:0"), listen_at("127.0.0.1:0")
    (file,) = (home / ".config/apex-mesh").iterdir()
    assert first.password == second.password == file.read_text().strip()
    assert (file.stat().st_mode & 0o777, len(first.password)) == (0o600, 48)
    monkeypatch.setenv("APEX_REDIS_PASSWORD", "mine")
    assert listen_at("127.0.0.1:0").password == "mine"


def test_who_joins_needs_the_password_and_cannot_reconfigure_redis(monkeypatch):
    monkeypatch.setenv("APEX_REDIS_PASSWORD", password := 'a "b"\n#c')
    listener = listen_at("127.0.0.1:0")
    url = f"redis://127.0.0.1:{listener.port}"
    with private_redis(listener):
        for wrong in None, "other":
            with pytest.raises(RunError, match="refused the login"):
                Broker(Address(url, password=wrong), Stop())
        with pytest.raises(RunError, match="permissions"):
            Broker(Address(url, password=password), Stop()).call(lambda c: c.config_get("dir"))


def test_without_listening_redis_has_no_port():
    with private_redis() as (server, _):
        assert psutil.Process(server.child._process.pid).net_connections("inet") == []


@pytest.fixture
def listening(rig, monkeypatch):
    monkeypatch.syspath_prepend(rig.folder)
    module = rig.folder / f"simulator_{secrets.token_hex(4)}.py"
    module.write_text(ENV.format("CartPole-v1"))
    rig.learner(env=f"{module.stem}:make", examined=True)
    return module


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (ENV.format("Acrobot-v1"), "its env has the observation_space Box"),
        (ENV.format("CartPole-v0"), "its module 'simulator_.*' differs"),
    ],
)
def test_an_actor_with_another_env_is_turned_away(rig, listening, source, reason):
    listening.write_text(source + "# of another length, so that no cache is used\n")
    with pytest.raises(ConfigError, match=reason):
        rig.actor([listening.stem], local=False).step()
    assert rig.queue_length() == 0


def test_an_actor_of_another_version_is_turned_away(rig, listening, monkeypatch):
    monkeypatch.setattr("apex_mesh.common.runs.spec.RELEASE", "9.9")
    with pytest.raises(ConfigError, match=r"learner runs apex-mesh \d\S+, and this is 9\.9"):
        rig.actor([listening.stem], local=False).step()


def test_line_endings_make_no_other_env(rig, listening):
    listening.write_text(listening.read_text(), newline="\r\n")
    rig.send_one(rig.actor([listening.stem], local=False))
    assert rig.queue_length() == 1


@pytest.fixture
def other_machine():
    """A network namespace, at the far end of a cable."""
    name = f"apex{secrets.token_hex(3)}"
    inside = "ip", "netns", "exec", name
    subprocess.run(["ip", "netns", "add", name], check=True)
    for command in (
        f"ip link add {name} type veth peer name far netns {name}",
        f"ip address add 10.213.0.1/30 dev {name}",
        f"ip link set {name} up",
        f"ip -n {name} address add 10.213.0.2/30 dev far",
        f"ip -n {name} link set far up",
    ):
        subprocess.run(command.split(), check=True)
    yield "10.213.0.1", inside
    subprocess.run(["ip", "netns", "delete", name], check=True)


def joins_by_the_printed_command(commands, home, host, prefix):
    (home / "simulator.py").write_text(ENV.format("CartPole-v1"))
    options = "--env=simulator:make", "--run=a b", "--run-dir=run", "--actors=1"
    run = commands.start("apex", "train", f"--listen={host}:0", *options, "--set=replay.warmup=100")
    printed = wait_until(lambda: re.search("^APEX.*apex-actor.*", run.output(), re.M))[0]

    def join(command):
        return commands.start(*prefix, "env", f"PATH={PATH}", "sh", "-c", command)

    actor = join(printed.replace(" apex-actor", " exec apex-actor"))
    wait_until(lambda: any(row["actors"] == 2 for row in read_metrics(home / "run")))
    password = (home / ".config/apex-mesh/password").read_text().strip()
    processes = psutil.process_iter(["cmdline"])
    assert not any(password in " ".join(process.info["cmdline"] or ()) for process in processes)
    if prefix:
        (home / "elsewhere").mkdir()
        (home / "elsewhere/simulator.py").write_text(ENV.format("Acrobot-v1"))
        stranger, other = join(printed.replace("cat", "echo")), join(f"cd elsewhere; {printed}")
        assert (stranger.wait(60), "refused the login" in stranger.output()) == (1, True)
        assert (other.wait(60), "cannot join the run" in other.output()) == (2, True)

    run.terminate()  # the actor waits for the same run at the same address
    assert run.wait(60) == 0
    port, steps = (
        re.search(r"--redis-port=(\d+)", printed)[1],
        read_summary(home / "run")["env_steps"],
    )
    limit = f"--max-steps={steps + 5000}"
    output = commands.run("apex", "train", f"--listen={host}:{port}", *options, limit)
    assert actor.wait(60) == 0
    files = (path.read_bytes() for path in (home / "run").rglob("*") if path.is_file())
    assert not any(password.encode() in content for content in (*files, output.encode()))


def test_an_actor_joins_by_the_printed_command_and_ends_with_the_run(commands, home):
    joins_by_the_printed_command(commands, home, "127.0.0.1", ())


@pytest.mark.cluster
def test_only_the_right_actor_joins_from_another_network_namespace(commands, home, other_machine):
    joins_by_the_printed_command(commands, home, *other_machine)
