import errno
import os
from pathlib import Path

import pytest

from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.learner.saving.checkpoints import (
    Checkpoint,
    load_checkpoint,
    occupy,
    save_checkpoint,
)
from support.parts import wait_until


@pytest.fixture
def folder(tmp_path):
    with occupy(RunFolder(tmp_path)):
        yield RunFolder(tmp_path)


def save(folder, updates, kept=3):
    save_checkpoint(folder, Checkpoint(counters=Counters(updates=updates), agent={}), kept)


def test_only_the_newest_few_stay(folder):
    assert load_checkpoint(folder) is None
    for updates in range(12):
        save(folder, updates)
    assert [int(path.stem) for path in folder.checkpoint_paths()] == [10, 11, 12]
    assert load_checkpoint(folder).counters.updates == 11


@pytest.mark.parametrize("stage", [(Path, "open"), (os, "fsync"), (Path, "replace")])
def test_a_failed_save_leaves_the_last_good_one(folder, monkeypatch, stage):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(folder, 1, kept=1)
    with monkeypatch.context() as patch:
        patch.setattr(*stage, fail)
        with pytest.raises(RunError, match="No space left"):
            save(folder, 2, kept=1)
    assert load_checkpoint(folder).counters.updates == 1


def test_a_damaged_checkpoint_gives_way_to_the_one_before(folder, caplog):
    save(folder, 1)
    save(folder, 2)
    older, newer = folder.checkpoint_paths()
    newer.write_bytes(newer.read_bytes()[:-3])
    assert load_checkpoint(folder).counters.updates == 1
    assert newer.name in caplog.text
    older.write_bytes(b"")
    with pytest.raises(RunError, match=older.name):
        load_checkpoint(folder)


def test_a_folder_has_one_learner(folder):
    with pytest.raises(ConfigError, match="Another learner"), occupy(folder):
        pass


def test_the_pauses_between_saves_double_from_each_start_up_to_the_setting(rig):
    learner, saved_at = rig.learner(), []
    for seconds in range(200):
        learner.counters.train_seconds = seconds
        learner.saver.offer()
        if learner.saver._writing:
            wait_until(learner.saver.step)
            saved_at.append(seconds)
    assert saved_at == [2, 4, 8, 16, 32, 64, 124, 184]
