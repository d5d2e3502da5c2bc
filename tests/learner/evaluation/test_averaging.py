import numpy as np
import pytest

from apex_mesh.common.protocol.messages import Weights
from apex_mesh.learner.evaluation.averaging import WeightAverage


def weights(updates, value):
    arrays = {"float": np.array(value, np.float32), "count": np.array(updates)}
    return Weights(plan="p", version=f"v{updates}", updates=updates, state_dict=arrays)


@pytest.mark.parametrize(
    ("horizon", "expected"), [(0, [8, 0, 1, 11]), (5, [8, 0, 1, 11]), (30, [8, 4, 3, 17 / 3])]
)
def test_it_is_a_plain_mean_at_first_and_then_forgets(horizon, expected):
    average, found = WeightAverage(horizon, weights(0, 1e6)), []
    for updates, value in (10, 8), (20, 0), (30, 1), (40, 11):
        average.add(weights(updates, value))
        average.add(weights(updates, value))
        found.append(float(Weights.decode(average.weights.encode()).state_dict["float"]))
    assert found == pytest.approx(expected)
    assert (average.weights.version, average.weights.state_dict["count"]) == ("v40", 40)


def test_the_horizon_may_grow_with_the_run():
    def at(updates, value):
        return Weights(
            plan="p", version="v", updates=updates, state_dict={"w": np.float32([value])}
        )

    average = WeightAverage(10, at(0, 0), growth=0.1)
    average.add(at(990, 0))
    average.add(at(1000, 1))
    assert average.weights.state_dict["w"] == pytest.approx(10 / 100)
