import math

import numpy as np
import pytest

from apex_mesh.replay.sum_tree import SumTree


@pytest.mark.parametrize("size", [1, 2, 5, 64, 1000])
def test_it_equals_a_cumulative_sum_under_random_operations(size):
    rng, tree, plain = np.random.default_rng(size), SumTree(size), np.zeros(size)
    for _ in range(200):
        count = rng.integers(20)
        leaves, values = rng.integers(size, size=count), rng.integers(4, size=count)
        tree.set(leaves, values)
        for leaf, value in zip(leaves, values, strict=True):
            plain[leaf] = value
        assert tree.total == plain.sum()
        masses = np.arange(0, tree.total, 0.5)  # whole numbers lie on the borders between leaves
        expected = np.searchsorted(plain.cumsum(), masses, side="right")
        np.testing.assert_array_equal(tree.find(masses), expected)


def test_a_million_updates_leave_no_drift():
    rng, tree, everything = np.random.default_rng(0), SumTree(1000), np.arange(1000)
    for _ in range(1000):
        tree.set(rng.integers(1000, size=1000), 10 ** rng.uniform(-8, 4, 1000))
    assert tree.total == pytest.approx(math.fsum(tree.leaves), rel=1e-15)

    tree.set(everything, np.zeros(1000))
    assert tree.total == 0
    tree.set(np.array([300, 700]), np.array([1e-8, 1e-8]))
    edges = np.array([0, tree.total, np.nextafter(tree.total, 1)])
    assert tree.find(edges).tolist() == [300, 700, 700]


def test_frequencies_match_priorities():
    tree, values = SumTree(6), np.array([1, 0, 2, 0.5, 6.5, 0])
    tree.set(np.arange(6), values)
    drawn = tree.find(np.random.default_rng(0).uniform(0, tree.total, 200_000))
    np.testing.assert_allclose(np.bincount(drawn, minlength=6) / 200_000, values / 10, rtol=0.03)
