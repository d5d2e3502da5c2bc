import numpy as np
import torch

from apex_mesh.common.agents.dqn import Dqn
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.protocol.wire import joined, rows_where
from apex_mesh.common.rl.acting import Acting
from apex_mesh.common.rl.agent import Context, Decision
from support.agents import every_agent, small
from support.parts import Stepper, make_agent


def streams(agent, steps):
    envs = Stepper(make_batch(agent.config.env, agent.task, 3))
    zeros = agent.task.actions.column.zeros(3)
    return [envs.reset(0), *(envs.step(zeros) for _ in range(steps - 1))]


def acted(agent, rows, rng=None):
    """Each copy's actions and extras, in lockstep or with random subsets of the copies."""
    acting, context = Acting(agent, 3, may_part=bool(rng)), Context(np.random.default_rng(0))
    times, seen = np.zeros(3, int), [[], [], []]
    while (waiting := np.flatnonzero(times < len(rows))).size:
        copies = np.sort(rng.permutation(waiting)[: rng.integers(1, 4)]) if rng else waiting
        step = joined([rows_where(rows[times[copy]], [copy]) for copy in copies])
        action, _, extras = acting.choose(copies, step, context)
        for place, copy in enumerate(copies):
            seen[copy].append([np.array(part[place]) for part in (action, *extras.values())])
        times[copies] += 1
    return seen


def assert_order_is_irrelevant(agent):
    rows = streams(agent, 25)
    apart, together = acted(agent, rows, np.random.default_rng(1)), acted(agent, rows)
    torch.testing.assert_close(apart, together, atol=1e-4, rtol=1e-4)


@every_agent
def test_copies_act_the_same_in_any_order_as_in_lockstep(name):
    frames = f"network.frames={1 if name == 'dhc' else 3}"
    assert_order_is_irrelevant(make_agent(*small(name, "Scripted"), frames))


def test_so_do_those_of_an_agent_whose_state_has_another_form():
    class Counting(Dqn):
        def initial_state(self, envs):
            return {"steps": torch.zeros(1, envs), "name": "mine"}

        def act(self, step, state, context):
            steps = (state["steps"] + 1) * torch.tensor(~step["first"])
            return Decision(steps[0].numpy(), state | {"steps": steps}, {})

    agent = make_agent("Scripted", "agent.name=dqn")
    assert_order_is_irrelevant(Counting(agent.config, agent.task))


def test_each_copy_explores_at_its_own_rate():
    acting = Acting(agent := make_agent("Constant"), 3)
    context, step = Context(np.random.default_rng(0), np.array([0, 0, 1])), agent.task.blank_step(2)
    actions = np.array([acting.choose(np.array([2, 0]), step, context)[0] for _ in range(40)])
    assert [len(set(column)) for column in actions.T] == [2, 1]
