import errno
import os
import stat
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from packaging.requirements import Requirement

from apex_mesh.common.base import machine
from apex_mesh.common.base.devices import choose_device
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.runs.folder import write_atomically
from support.commands import TESTS

CGROUPS = {
    "0::/job/step": {
        "job/memory.max": "5000",
        "job/step/memory.max": "max",
        "job/cpu.max": "max 100000",
        "job/step/cpu.max": "50000 100000",
    },
    "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x": {
        "memory/memory.limit_in_bytes": "5000",
        "cpu,cpuacct/cpu.cfs_quota_us": "100000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "cpu,cpuacct/docker/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/docker/cpu.cfs_period_us": "100000",
    },
}


@pytest.mark.parametrize("own", CGROUPS, ids=["version 2", "version 1"])
def test_the_tightest_cgroup_limits_memory_and_cores(tmp_path, monkeypatch, own):
    for name, text in {**CGROUPS[own], "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert (machine.machine_bytes(), machine.free_bytes(), machine.cores()) == (5000, 5000, 1)


def test_kernels_compile_where_no_cache_can_be_written():
    script = (
        "from numba.core.caching import CacheImpl\n"
        "CacheImpl._locator_classes = []\n"  # root could write anywhere
        "from apex_mesh.replay.sum_tree import SumTree\n"
        "print(SumTree(4).total)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"0.0\n"


@pytest.mark.parametrize(("number", "fatal"), [(errno.EINVAL, False), (errno.EIO, True)])
def test_a_folder_that_cannot_be_synced_is_no_fault(tmp_path, monkeypatch, number, fatal):
    def fsync(file):
        if stat.S_ISDIR(os.fstat(file).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(RunError) if fatal else nullcontext():
        write_atomically(tmp_path / "file", b"content")
    assert (tmp_path / "file").read_bytes() == b"content"


def test_a_gpu_that_the_build_has_no_kernels_for_is_passed_over_or_refused(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmuch advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert choose_device("auto").type == "cpu"
    assert "no kernel image is available. An older card" in caplog.text
    with pytest.raises(ConfigError, match="cannot use cuda:0"):
        choose_device("cuda:0")


@pytest.mark.parametrize(
    ("built", "library", "cause"),
    [(False, Mock(), "built for the CPU"), (True, Mock(side_effect=OSError), "LD_LIBRARY_PATH")],
)
def test_a_gpu_that_was_asked_for_and_is_absent_has_its_cause_named(
    monkeypatch, built, library, cause
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr("ctypes.CDLL", library)
    with pytest.raises(ConfigError, match=cause):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("kind", "python", "package"),
    [("x86_64", "3.13", "box2d"), ("aarch64", "3.11", "box2d-py"), ("x86_64", "3.14", "box2d-py")],
)
def test_each_machine_gets_a_box2d_that_exists_for_it(kind, python, package):
    project = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["optional-dependencies"]["box2d"])
    machine = {"platform_machine": kind, "python_version": python}
    assert [r.name for r in wanted if r.marker and r.marker.evaluate(machine)] == [package]
