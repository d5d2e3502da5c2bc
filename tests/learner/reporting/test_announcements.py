import logging

import numpy as np
import pytest

from apex_mesh import load_policy
from apex_mesh.learner.reporting.announcements import announce_end
from support.rig import run_with_actor


@pytest.mark.parametrize(
    ("length", "said"),
    [(-1, "has not been scored"), (5, "Best return: 5 (training)")],
)
def test_a_run_ends_with_a_score_or_with_the_reason_for_none(rig, caplog, length, said):
    caplog.set_level(logging.INFO)
    settings = f"env.kwargs.length={length}", "stop.max_updates=3"
    learner = rig.learner(*settings, env="Constant", opened=False)
    announce_end(learner.job, run_with_actor(rig, learner))
    assert said in caplog.text
    assert load_policy(rig.folder / "run").act(np.ones(1)) in (0, 1)
