import subprocess
import sys

import numpy as np

from apex_mesh.common.runs.records import read_starts
from apex_mesh.learner.saving.provenance import record_start

SOURCE = "from support.envs import Constant\n\nclass Own(Constant): ...\n"


def test_each_start_records_the_command_the_versions_and_the_users_commit(rig, monkeypatch):
    (code := rig.folder / "code").mkdir()
    (code / "committed_env.py").write_text(SOURCE)

    def git(*words):
        who = "-c", "user.name=test", "-c", "user.email=test@localhost"
        return subprocess.check_output(["git", "-C", code, *who, *words], text=True).strip()

    for words in ("init", "-q"), ("add", "."), ("commit", "-qm", "An env"):
        git(*words)
    monkeypatch.syspath_prepend(code)
    monkeypatch.setattr(sys, "orig_argv", ["apex-learner", "--redis-url=redis://:secret@host"])
    job = rig.learner("run.seed=7", env="committed_env:Own").job
    (code / "committed_env.py").write_text(f"{SOURCE}# changed\n")
    record_start(job, before=job.config.to_tables())

    first, second = read_starts(job.folder)
    assert (first.git.commit, first.git.modified) == (git("rev-parse", "HEAD"), False)
    assert second.git.modified
    assert first.command == ["apex-learner", "--redis-url=redis://..."]
    assert (first.seeds["run"], first.versions["numpy"]) == (7, np.__version__)


def test_code_outside_a_repository_has_no_commit(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)
    assert read_starts(rig.learner(env="CartPole-v1").job.folder)[0].git is None
