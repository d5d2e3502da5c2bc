import numpy as np
import pytest
import torch

from apex_mesh.common.rl.agent import Context
from apex_mesh.common.runs.presets import named_preset
from support.parts import collect, every_window, filled_replay, learn, make_agent, play, train

TINY = "network.hidden=[16]", "replay.batch_size=32", "agent.target_every=10"


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Scripted", []),
        ("Scripted", ["network.frames=4", "agent.reward_scale=0.1", "network.streams=[8]"]),
        ("Masked", []),
        ("Masked", ["agent.action_gap=0.7", "agent.double_q=false", "agent.state_noise=15"]),
        ("Picture", ["network.frames=3", "network.convolutions=[[4, 6, 6]]"]),
    ],
)
def test_the_learner_reproduces_the_actors_priorities(env, settings):
    """They agree only if both sides see the same stacks, Q values, returns and masks."""
    for number in 0, 1:
        agent = make_agent(env, *TINY, *settings)
        train(agent, 10)
        agent.target = agent.policy
        batch, priorities = every_window(agent, collect(agent, 2)[number])
        torch.testing.assert_close(
            learn(agent, batch, 1).priorities, priorities, atol=1e-4, rtol=1e-4
        )


def test_an_update_equals_a_slow_transcription_of_the_paper():
    agent = make_agent("Scripted", *TINY, "agent.gamma=0.5", "agent.reward_scale=0.08")
    batch = filled_replay(agent, 1).sample(0)
    agent.start_learning()
    agent.target = make_agent("Scripted", *TINY, seed=1).policy
    errors = []
    for i in range(32):
        row = {name: torch.tensor(column[i]) for name, column in batch.rows.items()}
        total, m = 0.0, 0
        while m < 3 and not row["last"][m]:
            total, m = total + 0.5**m * 0.08 * row["reward"][m + 1], m + 1
        if not row["terminal"][m]:
            end = row["obs"][m][None, None]
            total += 0.5**m * agent.target(end)[0, agent.policy(end).argmax()]
        errors.append(
            abs(total - agent.policy(row["obs"][0][None, None])[0, row["action"][0]]).item()
        )
    huber = torch.tensor([e * e / 2 if e < 1 else e - 0.5 for e in errors])
    assert min(errors) < 1 < max(errors)

    result = learn(agent, batch, 1)  # not an update that copies the target
    torch.testing.assert_close(result.priorities, torch.tensor(errors))
    torch.testing.assert_close(result.metrics["loss"], (torch.tensor(batch.weights) * huber).mean())
    untouched = make_agent("Scripted", *TINY, seed=1).policy
    torch.testing.assert_close(agent.target.state_dict(), untouched.state_dict())


def test_a_masked_action_of_huge_value_is_never_taken_or_bootstrapped():
    agent = make_agent("Masked", *TINY)
    agent.policy.register_forward_hook(lambda module, frames, q: q + torch.tensor([0, 0, 1e6]))
    batch, first_priorities = every_window(agent, collect(agent, 1)[0])  # the env checks actions
    agent.start_learning()
    assert first_priorities.max() < 10
    assert learn(agent, batch, 0).priorities.max() < 10


def test_the_target_network_is_copied_on_schedule():
    agent = make_agent("Scripted", *TINY)
    batch = filled_replay(agent, 1).sample(0)
    agent.start_learning()
    online, target = [], []
    for number in range(22):
        online.append(agent.policy.head.advantage[-1].bias.tolist())
        learn(agent, batch, number)
        target.append(agent.target.head.advantage[-1].bias.tolist())
    assert [online.index(copy) for copy in target] == [0] * 10 + [10] * 10 + [20] * 2


def test_the_ladder_is_the_papers():
    epsilons = make_agent("Constant").exploration(np.array([0, 0.5, 1]), env_steps=0)
    np.testing.assert_allclose(epsilons, [0.4, 0.4**4.5, 0.4**8])


@pytest.mark.parametrize("shape", [[36, 36], [36, 36, 3], [3, 36, 36]])
def test_it_learns_from_pixels_in_any_layout(shape):
    network = "network.convolutions=[[4, 6, 6]]", "network.frames=2"
    agent = make_agent("Picture", *TINY, *network, f"env.kwargs.shape={shape}", "agent.gamma=0")
    assert agent.task.kind == "pixels"
    train(agent, 200, messages=8)
    assert play(agent, 5).returns == [6] * 5


def test_the_paper_preset_builds_the_papers_network():
    network = named_preset("apex", "paper").settings["network"]
    settings = [f"network.{key}={value}" for key, value in network.items()]
    agent = make_agent("Picture", "env.kwargs.shape=[84, 84]", *settings)
    convolutions = (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64
    streams = 2 * (3136 + 1) * 512 + 513 * (1 + 2)
    assert sum(p.numel() for p in agent.policy.parameters()) == convolutions + streams
    assert agent.policy(torch.zeros(1, 4, 84, 84, dtype=torch.uint8)).shape == (1, 2)


def test_advantage_learning_keeps_the_best_value_and_widens_the_gap_by_its_known_factor():
    settings = (
        "agent.gamma=0",
        "agent.action_gap=0.5",
        "agent.epsilon=1",
        "optimizer.learning_rate=0.01",
    )
    train(agent := make_agent("Masked", *TINY, *settings), 400)
    q = agent.policy(torch.tensor([[[1, 0]]]))[0, :2]
    assert q.tolist() == pytest.approx([1, 1 - 1 / (1 - 0.5)], abs=0.05)


@pytest.mark.parametrize(("env_steps", "noisy"), [(0, True), (8000, False)])
def test_state_noise_fades_and_never_touches_greedy_play(env_steps, noisy):
    agent = make_agent("Constant", "agent.state_noise=1e12")
    step = agent.task.blank_step(50) | {"first": np.ones(50, bool)}

    def choices(exploration):
        context = Context(np.random.default_rng(0), exploration, env_steps)
        return len(set(agent.act(step, agent.initial_state(50), context).action))

    assert (choices(np.full(50, 1e-9)), choices(None)) == (1 + noisy, 1)


@pytest.mark.parametrize(("reward", "widened"), [(0, True), (-1, False), (1, False)])
def test_only_an_unpaid_episode_widens_the_next_and_only_in_the_exploring_half(reward, widened):
    agent = make_agent("Constant", "agent.widen_unpaid=true", "agent.epsilon=0.001")
    epsilons = agent.exploration(np.repeat([0.4, 0.6], 100), env_steps=0)
    context, state = Context(np.random.default_rng(0), epsilons), agent.initial_state(200)
    for first, paid in (True, 0), (False, reward), (False, 0), (True, 0):
        step = agent.task.blank_step(200)
        step["first"][:], step["reward"][:] = first, paid
        action, state, _ = agent.act(step, state, context)
    assert [len(set(half)) for half in action.reshape(2, -1)] == [1 + widened, 1]
