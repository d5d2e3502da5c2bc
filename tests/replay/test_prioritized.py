import numpy as np
import pytest

from apex_mesh.actor.segments import SegmentWriter
from apex_mesh.common.base.settings import ReplaySettings
from apex_mesh.common.protocol.layout import Column, Layout, Window
from apex_mesh.common.rl.acting import ALL
from apex_mesh.replay.prioritized import PrioritizedReplay
from support.parts import collect, make_agent

ROWS = {"obs": Column(dtype="int64"), "last": Column(dtype="bool")}
LAYOUT = Layout(window=Window(), segment=2, envs=1, rows=ROWS, windows={})


def make_replay(layout=LAYOUT, **settings):
    base = {"capacity": 4, "warmup": 1, "batch_size": 1000, "alpha": 1, "priority_offset": 1e-12}
    return PrioritizedReplay(layout, ReplaySettings(**base | settings), seed=0)


def add(replay, first, priorities=None, last=(False, False, False)):
    """One segment, whose two windows start with the observations `first` and `first + 1`."""
    rows = {"obs": first + np.arange(3)[None], "last": np.array([last])}
    return replay.add(rows, {"priority": np.float32([priorities])} if priorities else {})


def shares(replay):
    values, counts = np.unique(replay.sample(0).rows["obs"][:, 0], return_counts=True)
    return pytest.approx(dict(zip(values.tolist(), counts / 1000, strict=True)), abs=0.002)


@pytest.mark.parametrize(("alpha", "expected"), [(1, 0.9), (0.5, 0.75), (0, 0.5)])
def test_windows_are_drawn_by_priority_to_the_alpha(alpha, expected):
    replay = make_replay(alpha=alpha)
    add(replay, 0, [1, 9])
    assert shares(replay) == {0: 1 - expected, 1: expected}


@pytest.mark.parametrize(("updates", "beta"), [(0, 0.4), (50, 0.7), (100, 1), (999, 1)])
def test_importance_weights_anneal(updates, beta):
    replay, priorities = make_replay(beta_updates=100), np.array([1, 2, 3, 4])
    add(replay, 0, [1, 2])
    add(replay, 2, [3, 4])
    sample = replay.sample(updates)
    weights = (4 * priorities[sample.rows["obs"][:, 0]] / 10) ** -beta
    np.testing.assert_allclose(sample.weights, weights / weights.max(), rtol=1e-6)


def test_a_late_priority_does_not_land_on_new_data():
    replay = make_replay()
    add(replay, 0, [1, 1])
    add(replay, 2, [1, 1])
    for first in range(4, 20, 2):
        old = replay.sample(0)
        add(replay, first, [1, 1])
        evicted = old.rows["obs"][:, 0] < first - 2
        replay.update_priorities(old.keys, np.where(evicted, 1000.0, 3.0))
        assert shares(replay) == {
            first - 2: 3 / 8,
            first - 1: 3 / 8,
            first: 1 / 8,
            first + 1: 1 / 8,
        }
        assert replay.size == 4


@pytest.mark.parametrize("poison", [np.nan, np.inf, -1.0])
def test_unsound_priorities_are_refused_and_counted(poison):
    replay = make_replay()
    add(replay, 0, [1, 1])
    assert replay.update_priorities(np.array([0, 1]), np.array([poison, 3.0])) == 1
    assert shares(replay) == {0: 0.25, 1: 0.75}


def test_the_default_priority_recovers_from_an_outlier():
    replay = make_replay()
    add(replay, 0)
    replay.update_priorities(np.array([0, 1]), np.array([1e9, 1.0]))
    add(replay, 2, [1, 1])
    add(replay, 4, [1, 1])
    replay.update_priorities(np.array([0, 4, 5]), np.array([1e9, 1.0, 2.0]))
    add(replay, 6)
    assert shares(replay) == {4: 1 / 7, 5: 2 / 7, 6: 2 / 7, 7: 2 / 7}


def test_last_rows_are_never_drawn_or_counted_and_evict_nothing():
    replay = make_replay(capacity=2, alpha=0)
    assert add(replay, 0, last=(True, False, False)) == 1
    assert add(replay, 2, last=(True, True, False)) == 0
    assert (shares(replay), replay.size) == ({1: 1}, 1)


def test_overlapping_sequences_keep_their_own_stored_state():
    """The shape that a recurrent agent declares: burn-in, several steps, and a stride."""
    window = Window(history=1, burn_in=2, steps=4, lookahead=2, stride=2)
    layout = Layout(window=window, segment=3, envs=1, rows=ROWS, windows={"state": ROWS["obs"]})
    replay, writer, steps = make_replay(layout, capacity=100), SegmentWriter(layout, 1), 0
    for t in range(1, 29):
        writer.append(ALL, {"obs": np.array([t]), "last": np.array([False])})
        if writer.ready and (rows := writer.take(1)):
            steps += replay.add(rows, {"state": rows["obs"][:, 3:9:2] * 10})
    sample = replay.sample(0)
    starts = sample.rows["obs"][:, window.lead]
    assert (steps, set(starts)) == (24, set(range(1, 25, 2)))
    np.testing.assert_array_equal(sample.rows["obs"], (starts[:, None] + np.arange(-3, 6)).clip(0))
    np.testing.assert_array_equal(sample.windows["state"], starts * 10)


def test_only_a_share_of_the_segments_is_stored_and_counted():
    replay = make_replay(capacity=4000, stored_share=0.25)
    assert sum(add(replay, 2 * n) for n in range(1000)) == replay.size == pytest.approx(500, abs=80)


def test_a_share_of_each_batch_goes_to_the_highest_rewards_that_are_still_held():
    layout = LAYOUT.model_copy(update={"rows": ROWS | {"reward": Column(dtype="float32")}})
    replay = make_replay(layout, capacity=8, batch_size=8, best_share=0.25)

    def favoured(*rewards):
        for pair in rewards:
            rows = {"obs": np.zeros((1, 3), int), "last": np.zeros((1, 3), bool)}
            replay.add(rows | {"reward": np.float32([[99, *pair]])}, {})
        samples = [replay.sample(0).rows["reward"][:, 1] for _ in range(20)]
        assert len(set(np.ravel([sample[:6] for sample in samples]))) > 2
        return set(np.ravel([sample[6:] for sample in samples]))

    assert favoured((9, 0), (1, 7), (2, 3), (4, -1)) == {9, 7}
    assert favoured((0, 0)) == {7, 4}


def test_recency_favours_late_segments_and_neither_weights_nor_snapshots_show_it():
    agent = make_agent("Constant", "env.kwargs.length=-1", "actor.envs=1", "actor.segment=4")
    settings = ReplaySettings(capacity=12, warmup=1, batch_size=29_000, alpha=1, recency=2)
    replay = PrioritizedReplay(agent.layout(), settings, seed=0)
    for message in collect(agent, 4):
        replay.add(message.rows, {})
    for _ in range(2):
        sample = replay.sample(0)
        np.testing.assert_allclose(np.bincount(sample.keys // 4), [0, 4000, 9000, 16_000], atol=2)
        np.testing.assert_allclose(sample.weights, 1)
        np.testing.assert_allclose(replay.leaves(), 1, rtol=1e-4)
        replay.update_priorities(sample.keys, np.ones(len(sample.keys)))
