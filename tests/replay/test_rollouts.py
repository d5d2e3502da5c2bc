from collections import Counter
from types import SimpleNamespace

import numpy as np

from apex_mesh.common.protocol.layout import UPDATES, Column, Layout, Rounds, Window
from apex_mesh.replay.rollouts import Rollouts

LAYOUT = Layout(
    window=Window(),
    segment=5,
    envs=1,
    rows={},
    windows={UPDATES: Column(dtype="int64")},
    rounds=Rounds(batch=2, batches=3, epochs=2),
)


def add(rollouts, first, updates=0, last=()):
    steps = np.arange(first, first + 6)[None]
    rows = {"obs": steps, "last": np.isin(steps, last)}
    rollouts.add(SimpleNamespace(rows=rows, windows={UPDATES: np.full((1, 5), updates)}))


def drawn(rollouts, updates):
    steps = Counter()
    while sample := rollouts.sample(updates, 0):
        assert (sample.rows["obs"][:, 1] == sample.rows["obs"][:, 0] + 1).all()
        steps.update(sample.rows["obs"][:, 0].tolist())
    return steps


def test_each_step_is_in_one_round_and_once_in_each_of_its_epochs():
    add(rollouts := Rollouts(LAYOUT, 100, seed=0, updates=0), 0, last=[2])
    assert (rollouts.wait_for_room(0), drawn(rollouts, 0)) == (1, {})
    add(rollouts, 5)
    assert rollouts.wait_for_room(0) == 0
    assert drawn(rollouts, 0) == dict.fromkeys([0, 1, 3, 4, 5, 6], 2)
    add(rollouts, 10)
    assert drawn(rollouts, 6) == dict.fromkeys(range(7, 13), 2)


def test_steps_of_weights_that_are_too_old_or_from_a_lost_future_are_dropped():
    rollouts = Rollouts(LAYOUT, 50, seed=0, updates=60)
    for first, updates in (0, 9), (10, 61), (20, 10):
        add(rollouts, first, updates)
    assert (drawn(rollouts, 60), rollouts.stale_messages, rollouts.wait_for_room(0)) == ({}, 2, 1)
    add(rollouts, 30, 60)
    assert drawn(rollouts, 60).keys() == {20, 21, 22, 23, 24, 30}


def test_a_resumed_run_ends_its_first_round_where_an_unbroken_one_would():
    rollouts = Rollouts(LAYOUT, 100, seed=0, updates=4)
    add(rollouts, 0)
    add(rollouts, 5)
    assert drawn(rollouts, 4).total() == 2 * 2
