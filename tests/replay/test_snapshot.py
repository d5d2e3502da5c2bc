import errno
import os
import stat

import numpy as np
import pytest

from apex_mesh.common.base.errors import RunError
from apex_mesh.replay import snapshot
from apex_mesh.replay.rate_limited import RateLimitedReplay
from apex_mesh.replay.snapshot import ReplaySnapshot
from support.parts import in_buffer, make_agent, messages_of

SMALL = "actor.envs=3", "actor.segment=4", "replay.capacity=100", "replay.warmup=20"
SMALL += "replay.batch_size=64", "network.hidden=[4]"


@pytest.fixture(autouse=True)
def _small_files(monkeypatch):
    monkeypatch.setattr(snapshot, "FILE_BYTES", 800)


class Saved:
    """A replay with its snapshot, loaded from `folder` if there is one."""

    def __init__(self, folder, *settings, env="Scripted"):
        self.agent = agent = make_agent(env, *SMALL, *settings)
        self.replay = RateLimitedReplay(agent.layout(), agent.config.replay, seed=0)
        self.memory, self.snapshot = self.replay.memory, ReplaySnapshot(self.replay, folder)
        self.messages = messages_of(agent)
        self.snapshot.load()

    def play(self, messages):
        for _ in range(messages):
            self.replay.add(next(self.messages))
            keys = self.memory.sample(0).keys
            self.memory.update_priorities(keys, self.memory.rng.random(len(keys)))
        return self

    def content(self):
        copied = self.memory.copy_segments(self.memory.held)
        return copied.whole_rows(), copied.windows, self.memory.leaves(), self.memory.size


RECURRENT = "agent.name=r2d2", "agent.memory=4", "agent.sequence=4", "agent.stride=2"


@pytest.mark.parametrize(
    ("env", "settings"), [("Scripted", ()), ("Picture", ()), ("Scripted", RECURRENT)]
)
def test_rows_priorities_and_random_state_come_back_at_any_point_of_the_ring(
    tmp_path, env, settings
):
    saved = Saved(tmp_path, *settings, env=env)
    for messages in 1, 0, 5, 3, 20, 1:
        saved.play(messages).snapshot.save()
        loaded = Saved(tmp_path, *settings, env=env)
        np.testing.assert_equal(loaded.content(), saved.content())
        assert loaded.memory.default_priority == saved.memory.default_priority
        assert loaded.memory.rng.bit_generator.state == saved.memory.rng.bit_generator.state
        saved = loaded


def test_a_loaded_replay_gives_the_same_batches(tmp_path):
    saved = Saved(tmp_path, env="Picture").play(3)
    saved.snapshot.save()
    batches = [
        in_buffer(one.agent, one.memory.sample(0)).batch
        for one in (saved, Saved(tmp_path, env="Picture"))
    ]
    assert all(batches[0][name].equal(batches[1][name]) for name in batches[0])


def test_each_segment_is_written_once_and_evicted_ones_leave_the_disk(tmp_path):
    saved = Saved(tmp_path).play(4)
    saved.snapshot.save()
    first = set(tmp_path.glob("*.segments"))
    saved = Saved(tmp_path).play(1)
    saved.snapshot.save()
    assert len(set(tmp_path.glob("*.segments")) - first) == 1 < len(first)
    saved.play(9).snapshot.save()
    assert not first & set(tmp_path.glob("*.segments"))


def test_the_ring_may_move_on_during_a_save(tmp_path, monkeypatch):
    saved, write = Saved(tmp_path).play(9), snapshot.write_atomically
    rows, _, leaves, _ = saved.content()
    monkeypatch.setattr(snapshot, "write_atomically", lambda *a: (write(*a), saved.play(3)))
    saved.snapshot.save()
    known = {obs.tobytes(): own for obs, own in zip(rows["obs"], leaves, strict=True)}
    rows, _, leaves, _ = Saved(tmp_path).content()
    assert 0 < len(leaves) < len(known)
    np.testing.assert_equal(leaves, [known[obs.tobytes()] for obs in rows["obs"]])


def test_a_save_that_fails_at_any_file_leaves_the_one_before(tmp_path, monkeypatch):
    saved, fsync = Saved(tmp_path).play(5), os.fsync
    saved.snapshot.save()
    before, files = saved.content(), set(tmp_path.iterdir())
    for good_files in range(4):
        chances = iter(range(good_files))

        def fill_up(descriptor, chances=chances):
            if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(chances, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fill_up)
            with pytest.raises(RunError, match="No space left"):
                Saved(tmp_path).play(6).snapshot.save()
        np.testing.assert_equal(Saved(tmp_path).content(), before)
        assert set(tmp_path.iterdir()) == files


def test_a_damaged_file_costs_only_its_own_steps(tmp_path, caplog):
    saved = Saved(tmp_path).play(6)
    saved.snapshot.save()
    (damaged := next(tmp_path.glob("*.segments"))).write_bytes(b"junk")
    assert saved.memory.size / 2 < Saved(tmp_path).memory.size < saved.memory.size
    assert damaged.name in caplog.text
    (tmp_path / "index").write_bytes(b"")
    assert Saved(tmp_path).memory.size == 0
    assert "starts empty" in caplog.text


def test_it_fits_itself_to_changed_settings(tmp_path, caplog):
    saved = Saved(tmp_path).play(6)
    saved.snapshot.save()
    rows, _, leaves, _ = saved.content()
    smaller = Saved(tmp_path, "replay.capacity=20", "replay.alpha=0.3", "actor.envs=1")
    np.testing.assert_equal(smaller.content()[0]["obs"], rows["obs"][-5:])
    np.testing.assert_allclose(smaller.memory.leaves(), leaves[-5:] ** 0.5)
    assert Saved(tmp_path, "agent.n_step=2").memory.size == 0
    assert "other windows" in caplog.text
