import numpy as np
import pytest

from apex_mesh import load_policy
from apex_mesh.cli.evaluate import evaluate
from apex_mesh.common.base.errors import ConfigError
from support.parts import collect, make_agent, train
from support.rig import run_with_actor

SHIFTS = "support.shapes:Shifts"


def test_each_agents_transitions_are_its_own_and_end_as_it_did():
    agent, seen = make_agent(SHIFTS, "actor.envs=2", "actor.segment=4"), set()
    for message in collect(agent, 12):
        now, then = ({n: c[:, part] for n, c in message.rows.items()} for part in np.s_[:-1, 1:])
        acted = ~now["last"]
        who, when = now["obs"][acted].T
        assert (then["obs"][acted][:, 0] == who).all()
        assert (then["reward"][acted] == (now["action"][acted] == who)).all()
        ends = then["last"][acted].astype(int) + then["terminal"][acted]
        seen |= set(zip(who.tolist(), when.tolist(), ends.tolist(), strict=True))
    going_on = {(0, step, 0) for step in range(5)} | {(1, 0, 0), (2, 2, 0)}
    timed_out, terminated = {(0, 5, 1)}, {(1, 1, 2), (1, 4, 2), (2, 3, 2)}
    assert seen == going_on | timed_out | terminated


@pytest.mark.parametrize("name", ["r2d2", "sac", "a3c", "rlsvi"])
def test_other_agents_update_on_it(name):
    agent = make_agent(SHIFTS, f"agent.name={name}", "replay.batch_size=8")
    agent.layout().check(*collect(agent, 1)[0][:3])
    metrics = train(agent, 2).metrics
    assert all(value.isfinite() for value in metrics.values())


@pytest.mark.parametrize("isolate", [False, True])
def test_one_policy_learns_for_all_and_the_score_is_the_teams(rig, isolate):
    goal = "stop.target_return=11", "stop.max_updates=5000", "evaluation.every=50"
    own = f"env.isolate={isolate}", "run.controller=support.shapes:own_number"
    status = run_with_actor(rig, rig.learner(*goal, *own, env=SHIFTS, opened=False))
    assert (status.best_return, status.controller_return, status.eval_steps) == (11, 11, 6)
    score = evaluate(rig.folder / "run", 2, video=None if isolate else rig.folder / "team.gif")
    assert score["returns"] == [11, 11]
    policy = load_policy(rig.folder / "run")
    observations, _ = policy.make_env().reset()
    assert {agent: policy.act(own) for agent, own in observations.items()} == {"a": 0, "b": 1}


def test_agents_with_other_spaces_are_refused_by_name():
    with pytest.raises(ConfigError, match=r"'c' has Box.*supersuit:pad_observations_v0"):
        make_agent(SHIFTS, "env.kwargs.odd_one=true")
