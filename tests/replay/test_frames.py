import gc

import numpy as np
import pytest
import torch

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import ReplaySettings
from apex_mesh.common.protocol.layout import Column, Layout, Window
from apex_mesh.replay import footprint
from apex_mesh.replay.frames import pack, unpack
from apex_mesh.replay.prioritized import PrioritizedReplay
from support.parts import filled_replay, in_buffer, make_agent


def film(rng, shape, changed, segments=3, rows=20):
    """Each frame differs from the one before in about the share `changed` of its bytes."""
    frames = rng.integers(0, 256, (segments, rows, *shape), np.uint8)
    for row in range(1, rows):
        same = rng.random((segments, *shape)) >= changed
        frames[:, row][same] = frames[:, row - 1][same]
    return frames


def unpacked(places, shape, dtype=np.uint8):
    out = np.ones((*places.shape, *shape), dtype)
    unpack(places, out)
    return out


@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("changed", [0, 0.001, 0.03, 1])
@pytest.mark.parametrize("shape", [(84, 84), (33, 35), (32, 32), (37, 31, 3)])
def test_any_frame_comes_back_exactly_and_none_grows(shape, changed, compress):
    rng = np.random.default_rng(0)
    frames = film(rng, shape, changed)
    block, places = pack(frames, compress)
    picks = rng.integers(3, size=(50, 4)), rng.integers(20, size=(50, 4))
    np.testing.assert_array_equal(unpacked(places[picks], shape), frames[picks])
    raw = 60 * (frames[0, 0].nbytes + -frames[0, 0].nbytes % 8)
    assert block.words.nbytes <= raw
    assert (block.words.nbytes < raw / 5) == (compress and changed < 0.01)


def test_a_cut_to_another_scene_costs_one_key_frame():
    frames = np.zeros((1, 64, 84, 84), bool)
    frames[:, 5:] = True
    block, places = pack(frames, compress=True)
    assert block.words.nbytes == 2 * 7056 + 62 * 112
    np.testing.assert_array_equal(unpacked(places, (84, 84), bool), frames)


ROWS = {"obs": Column(dtype="uint8", shape=(40, 40)), "last": Column(dtype="bool")}
LAYOUT = Layout(window=Window(), segment=19, envs=3, rows=ROWS, windows={})


def add(replay, frames):
    replay.add({"obs": frames, "last": np.zeros(frames.shape[:2], bool)}, {})


def test_a_sample_outlives_the_slots_that_it_came_from():
    rng = np.random.default_rng(0)
    replay = PrioritizedReplay(LAYOUT, ReplaySettings(capacity=57, warmup=1), seed=0)
    add(replay, frames := film(rng, (40, 40), 0.002))
    sample = replay.sample(0)
    for _ in range(5):
        add(replay, film(rng, (40, 40), 0.002))
        gc.collect()
    expected = frames[np.divmod(sample.keys, 19)]
    np.testing.assert_array_equal(unpacked(sample.rows["obs"][:, 0], (40, 40)), expected)


@pytest.mark.parametrize("changed", [0, 0.002, 1])
def test_the_stated_bounds_and_the_forecast_match_a_full_replay(changed):
    rng, settings = np.random.default_rng(0), ReplaySettings(capacity=570, warmup=1)
    replay, forecasts = PrioritizedReplay(LAYOUT, settings, seed=0), []
    for _ in range(12):
        add(replay, film(rng, (40, 40), changed))
        forecasts.append(replay.nbytes_when_full)
    least, most = footprint.replay_bytes(LAYOUT, settings)
    assert least <= replay.nbytes <= most
    assert (replay.nbytes == most) == (changed == 1)
    assert forecasts[0] == pytest.approx(replay.nbytes, rel=0.1)


def test_images_that_prove_too_large_end_the_run_after_the_warm_up(rig, monkeypatch):
    monkeypatch.setattr(footprint, "machine_bytes", lambda: 100 * 10**6)
    learner, actor = rig.learner("replay.capacity=100_000", env="Picture"), rig.actor()
    with pytest.raises(ConfigError, match=r"would take 5\d\d\.\d MB"):
        rig.train(learner, actor, until=lambda: learner.counters.updates)
    learner.save()
    learner.lease.release({})
    with pytest.raises(ConfigError, match="would take"):
        rig.train(rig.learner(env="Picture"), actor, until=lambda: False)


def test_what_moves_is_stored_only_where_it_is():
    frames = np.zeros((1, 64, 7056), np.uint8)
    frames[0, np.arange(64), 8 * np.arange(64)] = 255
    block, places = pack(frames, compress=True)
    assert block.words.nbytes == pytest.approx(7056 + 64 * (112 + 8), abs=16)
    np.testing.assert_array_equal(unpacked(places, (7056,)), frames)


@pytest.mark.parametrize("picks", [False, True])
def test_an_agent_sees_images_or_their_numbers_and_never_an_address(picks):
    agent, seen = make_agent("Picture", "network.frames=2", "replay.batch_size=8"), []
    sample, own = filled_replay(agent, 1).sample(0), agent.assemble
    expected = in_buffer(agent, sample).batch
    agent.picks_frames = picks
    agent.assemble = lambda rows, windows: seen.append(rows["obs"]) or own(rows, windows)
    torch.testing.assert_close(in_buffer(agent, sample).batch, expected, rtol=0, atol=0)
    if picks:
        assert seen[0].view(np.int64).ravel().tolist() == list(range(8 * 5))
    else:
        assert (seen[0].dtype, seen[0].shape) == (np.uint8, (8, 5, 36, 36, 3))
