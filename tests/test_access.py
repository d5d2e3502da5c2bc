"""Passwords, ACL users and TLS, against a real server."""

import subprocess

import pytest

from apex_mesh.cli.private_redis import find_server
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop
from apex_mesh.common.protocol.broker import Broker
from support.commands import Commands, free_port
from support.parts import wait_until
from support.rig import Rig, run_with_actor

CONFIG = """
bind 127.0.0.1
port {port}
tls-port {tls_port}
tls-cert-file {folder}/cert.pem
tls-key-file {folder}/key.pem
tls-auth-clients no
save ""
user default on >hunter2 ~* +@all
user trainer on >p@ss/word ~apex:default:* +@all -@dangerous
user reader on >hunter2 ~* +@read +ping
"""


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redis")
    places = {"folder": folder, "port": free_port(), "tls_port": free_port()}
    certificate = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    name = "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *certificate.split(), *name], cwd=folder, check=True)
    (folder / "redis.conf").write_text(CONFIG.format(**places))
    commands = Commands(folder)
    server = commands.start(find_server(), "redis.conf")
    wait_until(lambda: "Ready to accept" in server.output())
    yield places
    commands.end_all()


@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("redis://127.0.0.1:{port}", "hunter2"),
        ("redis://trainer:p%40ss%2Fword@127.0.0.1:{port}", None),
        ("rediss://trainer@127.0.0.1:{tls_port}?ssl_ca_certs={folder}/cert.pem", "p@ss/word"),
    ],
)
def test_a_run_trains_and_writes_the_password_nowhere(places, tmp_path, caplog, url, password):
    caplog.set_level("INFO")
    rig = Rig(Address(url.format(**places), password=password), tmp_path)
    goal = "stop.target_return=5", "evaluation.every=5"
    assert run_with_actor(rig, rig.learner(*goal, env="Constant", opened=False)).reached_target
    written = caplog.text + "".join(path.read_text() for path in tmp_path.glob("run/*.*"))
    assert not any(secret in written for secret in ("hunter2", "p@ss", "p%40ss"))


@pytest.mark.parametrize("login", ["", ":wrong@", "trainer:wrong@", "nobody:hunter2@"])
def test_a_wrong_login_fails_without_waiting(places, login):
    with pytest.raises(RunError, match="refused the login") as error:
        Broker(Address(f"redis://{login}127.0.0.1:{places['port']}", wait=1000), Stop())
    assert "wrong" not in str(error.value)


def test_a_user_who_may_not_write_is_told_so(places, tmp_path):
    rig = Rig(Address(f"redis://reader:hunter2@127.0.0.1:{places['port']}"), tmp_path)
    with pytest.raises(RunError, match=r"refused a command.*permissions"):
        rig.learner()


def test_an_unknown_certificate_is_refused(places):
    with pytest.raises(RunError, match="CERTIFICATE_VERIFY_FAILED"):
        Broker(Address(f"rediss://:hunter2@127.0.0.1:{places['tls_port']}", wait=0), Stop())
