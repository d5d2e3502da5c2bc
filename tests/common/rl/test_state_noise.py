import numpy as np
import pytest

from apex_mesh.common.rl.state_noise import NoiseState, state_noise


def noise_of(inputs, state, first=False, scale=1.0):
    q, rng = np.tile([-scale, scale], (len(inputs), 1)), np.random.default_rng(int(first))
    return state_noise(q=q, inputs=inputs, first=np.full(len(q), first), state=state, rng=rng)


def test_it_is_linear_in_the_inputs_and_nearly_every_env_keeps_its_function():
    inputs = np.random.default_rng(0).normal(size=(2000, 3))
    once, state = noise_of(inputs, NoiseState.initial(2000), first=True)
    (zero, kept), (twice, _) = noise_of(0 * inputs, state), noise_of(2 * inputs, state)
    same = kept.seed == state.seed
    assert same.mean() == pytest.approx(0.99, abs=0.007)
    np.testing.assert_allclose((twice + zero)[same] / 2, once[same], atol=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_its_size_follows_the_values_and_not_the_number_of_inputs(scale):
    noise, _ = noise_of(np.ones((2000, 40)), NoiseState.initial(2000), first=True, scale=scale)
    assert noise.std() == pytest.approx(scale * 2**0.5, rel=0.05)
