from functools import partial
from math import copysign, sqrt

import numpy as np
import pytest
import torch

from apex_mesh.common.rl.value_losses import (
    action_gap,
    clipped_double_q_error,
    cross_entropy,
    double_q_value,
    huber,
    project,
    sequence_priority,
    squash,
    squashed_td_error,
    td_error,
    unsquash,
)
from support.oracles import slow_projection


def slow_squash(x):
    return copysign(sqrt(abs(x) + 1) - 1, x) + 0.01 * x


def slow_unsquash(y):
    low, high = -1e6, 1e6
    for _ in range(80):
        middle = (low + high) / 2
        low, high = (middle, high) if slow_squash(middle) < y else (low, middle)
    return low


ERRORS = [
    (td_error, lambda v, r, d, e: r + d * e - v),
    (
        partial(squashed_td_error, eps=0.01),
        lambda v, r, d, e: slow_squash(r + d * slow_unsquash(e)) - v,
    ),
]


@pytest.mark.parametrize(("error_of", "oracle"), ERRORS)
def test_an_error_equals_its_formula_and_trains_the_value_alone(error_of, oracle):
    torch.manual_seed(0)
    value, reward, discount, end_value = columns = [3 * torch.randn(20) for _ in range(4)]
    expected = [oracle(*row) for row in torch.stack(columns, 1).tolist()]
    rest = {"reward": reward, "discount": discount, "end_value": end_value.requires_grad_()}
    error = error_of(value=value.requires_grad_(), **rest)
    assert error.tolist() == pytest.approx(expected, abs=1e-4)
    error.sum().backward()
    assert (value.grad.tolist(), end_value.grad) == ([-1] * 20, None)
    with pytest.raises(ValueError, match=r"value \[20, 1\], reward \[20\]"):
        error_of(value=value[:, None], **rest)


def test_huber_is_quadratic_within_one_and_linear_beyond():
    assert huber(torch.tensor([-3, -0.5, 0, 1, 2])).tolist() == [2.5, 0.125, 0, 0.5, 1.5]


def test_each_critic_is_compared_with_the_lowest_target():
    q, end_q = torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([[10.0, 999], [999, 20]])
    rest = {"reward": torch.tensor([1.0, 0]), "discount": torch.tensor([0.5, 1])}
    assert clipped_double_q_error(q=q, end_q=end_q, **rest).tolist() == [[5, 18], [3, 16]]
    with pytest.raises(ValueError, match="one shape"):
        clipped_double_q_error(q=q[..., None], end_q=end_q[..., None], **rest)


def test_cross_entropy_weighs_log_probabilities_by_a_fixed_target():
    target = torch.tensor([[0.25, 0.75]], requires_grad=True)
    loss = cross_entropy(target=target, log_probs=torch.tensor([[-4.0, -8.0]]))
    assert (loss.tolist(), loss.requires_grad) == ([7], False)


@pytest.mark.parametrize(("legal", "value"), [(None, 30.0), ([[True, True, False]], 20.0)])
def test_one_network_chooses_and_the_other_values(legal, value):
    found = double_q_value(
        choosing_q=torch.tensor([[1.0, 2.0, 1e6]]),
        valuing_q=torch.tensor([[999.0, 20.0, 30.0]]),
        legal=legal and torch.tensor(legal),
    )
    assert found.tolist() == [[value]]


def test_squashing_is_the_papers_and_float32_inverts_it_at_every_scale():
    x = torch.tensor([sign * 10.0**power for sign in (-1, 1) for power in range(-8, 7)] + [0])
    exact = x.double().sign() * ((x.double().abs() + 1).sqrt() - 1) + 1e-3 * x.double()
    torch.testing.assert_close(squash(x, 1e-3), exact.float(), rtol=1e-6, atol=0)
    torch.testing.assert_close(unsquash(squash(x, 1e-3), 1e-3), x, rtol=1e-6, atol=0)


def test_a_priority_mixes_the_largest_and_the_mean_of_the_valid_errors():
    error, valid = torch.tensor([[1.0, -3.0, 99.0], [5.0] * 3]), torch.tensor([[1, 1, 0], [0] * 3])
    found = sequence_priority(error=error, valid=valid.bool(), max_share=0.9)
    assert found.tolist() == pytest.approx([0.9 * 3 + 0.1 * 2, 0])


def test_the_projection_equals_the_formula_also_on_whole_positions_and_past_the_ends():
    torch.manual_seed(0)
    mass = torch.randn(40, 11).softmax(1)
    shifted = torch.cat([4 * torch.randn(20, 11), torch.randint(-7, 8, (20, 11)).float()])
    found = project(shifted=shifted, mass=mass, low=-5, high=5)
    expected = [
        slow_projection(*row, -5, 5) for row in zip(shifted.tolist(), mass.tolist(), strict=True)
    ]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_allclose(found.sum(1), 1, atol=1e-6)


def test_the_action_gap_is_to_the_best_legal_action_and_has_no_gradient():
    q = torch.tensor([[1.0, 4.0, 999.0]] * 2, requires_grad=True)
    gap = action_gap(
        q=q, action=torch.tensor([[0], [1]]), legal=torch.tensor([[True, True, False]])
    )
    assert (gap.tolist(), gap.requires_grad) == ([[3], [0]], False)
