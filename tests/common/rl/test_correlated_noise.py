import numpy as np
import pytest

from apex_mesh.common.rl.correlated_noise import next_noise


def test_it_stays_standard_normal_and_persists_except_at_an_episodes_start():
    rng, steps, first = np.random.default_rng(0), np.array([1, 4, 50, 50]), np.arange(4) == 3
    before = rng.standard_normal((4, 20_000))
    after = next_noise(noise=before, steps=steps, first=first, rng=rng)
    assert after.std(1) == pytest.approx(1, abs=0.02)
    assert (before * after).mean(1) == pytest.approx([0, 0.75, 0.98, 0], abs=0.03)
