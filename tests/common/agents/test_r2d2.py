import numpy as np
import pytest
import torch

from apex_mesh.common.rl.value_losses import squash, unsquash
from support.envs import Scripted
from support.parts import collect, every_window, filled_replay, learn, make_agent, play, train

R2D2 = "agent.name=r2d2", "network.hidden=[16]", "agent.memory=16", "replay.batch_size=16"
SHORT = "agent.sequence=6", "agent.stride=3", "agent.burn_in=2", "actor.segment=4", "actor.envs=3"


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Scripted", ["agent.epsilon=1", "agent.epsilon_spread=0"]),
        ("Scripted", ["agent.burn_in=0", "network.frames=3", "agent.reward_scale=0.1"]),
        ("Masked", ["network.streams=[8]"]),
        (
            "Picture",
            ["network.frames=2", "network.convolutions=[[4, 6, 6]]", "env.kwargs.shape=[8, 36]"],
        ),
    ],
)
def test_the_learner_reproduces_the_actors_priorities(env, settings):
    """That needs the state from before each step, kept up on random actions, and reset in time."""
    for number in 0, 2:
        agent = make_agent(env, *R2D2, *SHORT, *settings)
        train(agent, 10)
        agent.target = agent.policy
        batch, priorities = every_window(agent, collect(agent, 3)[number])
        torch.testing.assert_close(
            learn(agent, batch, 1).priorities, priorities, atol=1e-4, rtol=1e-4
        )


def test_an_update_equals_whole_episodes_played_step_by_step():
    agent = make_agent("Scripted", *R2D2, *SHORT, "agent.gamma=0.5", "network.standardize=false")
    message = collect(agent, 1)[0]
    sample, _ = every_window(agent, message)
    agent.start_learning()
    values = {}
    for env in range(3):
        for row in zip(
            *(message.rows[n][env, 3:] for n in ("obs", "reward", "first", "action")), strict=True
        ):
            observation, reward, first, action = map(torch.tensor, row)
            if first:
                state, before = None, torch.zeros(3)
            features = agent.policy.torso(observation[None, None])[0]
            state = agent.policy.lstm(torch.cat([features, before, squash(reward, 0)[None]]), state)
            values[tuple(row[0])], before = (
                agent.policy.head(state[0]).detach(),
                torch.eye(3)[action],
            )

    errors = []
    for observations, actions in zip(sample.rows["obs"], sample.rows["action"], strict=True):
        for (env, episode, step), action in zip(
            observations[3:9].astype(int), actions[3:9], strict=True
        ):
            if step < (length := Scripted.length(env, episode)):
                end = min(step + 3, length)
                total = sum(
                    0.5 ** (t - step) * Scripted.reward(env, episode, t + 1)
                    for t in range(step, end)
                )
                if end < length or not Scripted.terminates(env, episode):
                    total += (
                        0.5 ** (end - step) * unsquash(values[env, episode, end].max(), 1e-3).item()
                    )
                errors.append(
                    squash(torch.tensor(total), 1e-3) - values[env, episode, step][action]
                )
    expected = torch.stack(errors).square().mean().item() / 2
    assert learn(agent, sample, 1).metrics["loss"].item() == pytest.approx(expected, rel=1e-4)


def test_every_step_of_every_episode_is_learned_however_short():
    agent = make_agent("Scripted", *R2D2, *SHORT, "actor.envs=1")
    learned = set()
    for message in collect(agent, 6):
        rows = every_window(agent, message)[0].rows
        valid = agent.assemble(rows, {"memory": None})["valid"]
        learned |= set(map(tuple, rows["obs"][:, 3:9][valid].astype(int).tolist()))
    env = min(learned)[0]
    everything = [(env, e, t) for e in range(99) for t in range(Scripted.length(env, e))]
    assert sorted(learned) == everything[: len(learned)]
    assert len(learned) > 55


def test_no_gradient_flows_through_the_burn_in():
    agent = make_agent("Scripted", *R2D2, *SHORT)
    sample, graded = filled_replay(agent, 2).sample(0), []
    agent.start_learning()
    agent.policy.lstm.register_forward_hook(lambda *call: graded.append(call[2][0].requires_grad))
    learn(agent, sample, 1)
    assert graded == [False] * 2 + [True] * 9


@pytest.mark.parametrize(("name", "least", "most"), [("r2d2", 1, 1), ("apex", 0.35, 0.65)])
def test_only_memory_recalls_a_cue(name, least, most):
    own = (*R2D2, *SHORT[:3]) if name == "r2d2" else ()
    agent = make_agent(
        "memory_tasks:Cue", *own, "env.kwargs.delay=4", "optimizer.learning_rate=0.01"
    )
    train(agent, 200)
    returns = play(agent, 200, envs=50).returns
    assert least <= np.mean(returns) <= most
