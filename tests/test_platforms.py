"""Windows, shared file systems, and what torch does on a GPU, as far as they show here."""

import errno
import fcntl
import os
import sys
import time
from unittest.mock import Mock

import pytest

from apex_mesh.common.base.errors import Busy
from apex_mesh.common.runs import locks
from apex_mesh.learner.configuration import configure, survey
from apex_mesh.learner.options import Request
from support.commands import read_summary

WITHOUT_UNIX = """
import os, signal, sys
import click, numba, onnxscript, psutil, torch, torch._dynamo, torch.onnx  # these have their ways

for name in "fcntl", "resource", "termios", "pwd", "grp", "multiprocessing.forkserver":
    sys.modules[name] = None
for name in "fork killpg nice setpgid sched_getaffinity register_at_fork O_NOFOLLOW".split():
    delattr(os, name)
del signal.SIGHUP, signal.SIGKILL, signal.SIGUSR1, signal.SIGUSR2
sys.platform = "win32"
import apex_mesh.common.base.platforms
sys.platform = "linux"

from apex_mesh import evaluate, export, load_policy, report, train

policy = load_policy("run", env_kwargs={"pay": 2})
policy.act(policy.make_env().reset()[0])
assert evaluate("run", 3, settings={"env.kwargs.pay": 2})["returns"] == [10] * 3
report("run", episodes=2), export("run", "policy.pt2"), export("run", "policy.c")
try:
    train()
except Exception as error:
    print(error)
"""


def test_a_policy_loads_plays_and_exports_without_unix(rig, commands):
    rig.learner(env="Constant").save()
    output = commands.run("python", "-c", WITHOUT_UNIX)
    assert output.count("acted as the live policy did") == 2
    assert output.endswith("Use WSL or Docker.\n")


def test_a_long_temporary_folder_does_no_harm(commands, tmp_path):
    (folder := tmp_path / ("long" * 30)).mkdir()
    options = "--env=support.envs:Constant", "--max-updates=2", "--run-dir=run"
    commands.run("apex", "train", *options, TMPDIR=str(folder))
    assert read_summary(tmp_path / "run")["state"] == "finished"


@pytest.mark.parametrize("flock", [Mock(side_effect=OSError(errno.ENOSYS, "")), Mock()])
def test_a_holder_is_seen_where_locks_are_absent_or_local_to_its_node(tmp_path, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "TOUCH_SECONDS", 0.02)
    with locks.exclusively(path := tmp_path / "lock", "taken"):
        monkeypatch.setattr("socket.gethostname", lambda: "another node")
        assert locks.is_held(path)
        with pytest.raises(Busy), locks.exclusively(path, "taken"):
            pass
    assert not locks.is_held(path)
    path.write_text("a node that has died")
    os.utime(path, (time.time() - locks.STALE_SECONDS + 0.3,) * 2)
    with locks.exclusively(path, "taken"):
        assert path.read_text() == "another node"


def test_under_a_supervisor_a_busy_folder_is_tried_again_and_no_mistake(rig, commands):
    with locks.exclusively(rig.folder / "run/checkpoints/.lock", ""):
        learner = "apex-learner", "--run-dir=run", "--suspended-status=143"
        assert "Another learner" in commands.run(
            *learner, expect=143, APEX_REDIS_URL=rig.address.url
        )


def test_torch_is_kept_from_kernels_that_need_a_compiler(commands):
    code = "import apex_mesh, torch._native.common_utils as u; print(u.check_native_jit_disabled())"
    pytest.importorskip("torch._native")
    assert (
        commands.run("env", "-u", "TORCH_DISABLE_NATIVE_JIT", sys.executable, "-c", code)
        == "True\n"
    )


def test_working_out_the_settings_runs_nothing_on_the_gpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("apex_mesh.common.base.devices._require_kernels", Mock(side_effect=OSError))
    config, _ = configure(survey(Request(flags={"env.id": "Pendulum-v1"}), "sweep", resume=False))
    assert config.agent.critic_hidden[0] > 128
