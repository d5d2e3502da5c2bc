import pytest
import torch

from apex_mesh.common.rl.novelty import NoveltyBonus

INPUTS = torch.tensor([[0.0, 0], [1, -1], [3, 3], [2, 2]])


def bonus(novelty, rewards, updates=0, discounts=(0.9,) * 4):
    reward, discount = (torch.tensor(values)[:, None].float() for values in (rewards, discounts))
    return novelty(reward=reward, discount=discount, inputs=INPUTS, updates=updates)[:, 0].tolist()


@pytest.mark.parametrize(("updates", "left"), [(0, 1), (1500, 0.25), (2000, 0), (9000, 0)])
def test_it_is_the_usual_cost_times_the_distance_and_fades(updates, left):
    expected = [0, 2 * left, 6 * left, 4 * left]
    assert bonus(NoveltyBonus(), [-2] * 4, updates) == pytest.approx(expected)


@pytest.mark.parametrize("reward", [0, 1])
def test_there_is_none_where_steps_cost_nothing(reward):
    assert bonus(NoveltyBonus(), [reward] * 4) == [0] * 4


def test_terminals_get_none_and_end_it_as_other_rewards_do():
    novelty, ends = NoveltyBonus(), (0.9, 0.9, 0.9, 0)
    assert bonus(novelty, [5, -1, -1, -1], discounts=ends) == pytest.approx([0, 0.75, 2.25, 0])
    for _ in range(3):
        bonus(novelty, [5, -1, -1, -1], discounts=ends)
    assert bonus(novelty, [-1] * 4) == [0] * 4
