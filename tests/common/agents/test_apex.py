import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from apex_mesh.common.envs.batch import make_batch
from apex_mesh.common.episodes import play_episodes
from apex_mesh.common.presets import named_preset
from apex_mesh.common.status import Counters
from apex_mesh.common.weights import load_weights
from apex_mesh.learner.checkpoints import Checkpoint
from apex_mesh.learner.cuda import Download
from apex_mesh.replay.prioritized import Sample
from support.parts import collect, filled_replay, learn, make_agent

TINY = "network.hidden=[16]", "replay.batch_size=32", "agent.target_every=10"


def train(agent, updates, messages=4):
    replay = filled_replay(agent, messages)
    agent.start_learning()
    for number in range(updates):
        learn(agent, replay.sample(0), number)


def every_window(agent, message):
    """The message's learnable windows as a batch, and the actor's priorities for them."""
    keep = agent.layout().learnable(message.rows["last"])
    rows = {
        name: np.moveaxis(sliding_window_view(column, agent.window.length, axis=1), -1, 2)[keep]
        for name, column in message.rows.items()
    }
    priorities = torch.from_numpy(message.windows["priority"][keep])
    return Sample(None, rows, {}, np.ones(len(priorities), np.float32)), priorities


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        (["env.kwargs.length=5"], 10),
        (["env.kwargs.length=5", "agent.n_step=1"], 10),
        (["env.kwargs.length=1", "env.kwargs.terminates=true"], 1),
        (["env.kwargs.pay=50", "agent.reward_clip=0.5"], 5),
        (["env.kwargs.pay=50", "agent.reward_scale=0.01"], 5),
    ],
)
def test_values_bootstrap_through_time_outs_but_not_terminals(settings, value):
    rates = "optimizer.learning_rate=0.03", "optimizer.milestones=[500, 600, 700]"
    agent = make_agent("Constant", *TINY, *rates, "agent.gamma=0.9", *settings)
    train(agent, 800)
    np.testing.assert_allclose(agent.policy(torch.ones(1, 1, 1)).detach(), value, rtol=0.02)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Scripted", []),
        ("Scripted", ["network.frames=4", "agent.reward_scale=0.1", "network.streams=[8]"]),
        ("Masked", []),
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

    lesson = learn(agent, batch, 1)  # not an update that copies the target
    torch.testing.assert_close(lesson.priorities, torch.tensor(errors))
    torch.testing.assert_close(lesson.metrics["loss"], (torch.tensor(batch.weights) * huber).mean())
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
        online.append(agent.policy.advantage[-1].bias.tolist())
        learn(agent, batch, number)
        target.append(agent.target.advantage[-1].bias.tolist())
    assert [online.index(copy) for copy in target] == [0] * 10 + [10] * 10 + [20] * 2


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "rmsprop", "sgd"])
def test_a_resumed_agent_learns_exactly_as_an_unbroken_one(optimizer):
    settings = *TINY, f"optimizer.name={optimizer}", "optimizer.milestones=[5, 20]"
    unbroken, resumed = (make_agent("Scripted", *settings, seed=seed) for seed in (0, 1))
    replay = filled_replay(unbroken, 2)
    batches = [replay.sample(0) for _ in range(26)]
    unbroken.start_learning()
    resumed.start_learning()
    for number in range(13):
        learn(unbroken, batches[number], number)
    saved = Checkpoint(counters=Counters(), agent=Download(unbroken.state_dict()).arrays()).encode()
    load_weights(resumed, Checkpoint.decode(saved).agent)
    for number in range(13, 26):
        learn(unbroken, batches[number], number)
        learn(resumed, batches[number], number)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_the_ladder_is_the_papers():
    epsilons = make_agent("Constant").exploration(np.array([0, 0.5, 1]))
    np.testing.assert_allclose(epsilons, [0.4, 0.4**4.5, 0.4**8])


@pytest.mark.parametrize("shape", [[36, 36], [36, 36, 3], [3, 36, 36]])
def test_it_learns_from_pixels_in_any_layout(shape):
    network = "network.convolutions=[[4, 6, 6]]", "network.frames=2"
    agent = make_agent("Picture", *TINY, *network, f"env.kwargs.shape={shape}", "agent.gamma=0")
    assert agent.task.kind == "pixels"
    train(agent, 200, messages=8)
    assert play_episodes(agent, make_batch(agent.config.env, agent.task, 5), 5, seed=0) == [6] * 5


def test_the_paper_preset_builds_the_papers_network():
    network = named_preset("apex", "paper").settings["network"]
    settings = [f"network.{key}={value}" for key, value in network.items()]
    agent = make_agent("Picture", "env.kwargs.shape=[84, 84]", *settings)
    convolutions = (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64
    streams = 2 * (3136 + 1) * 512 + 513 * (1 + 2)
    assert sum(p.numel() for p in agent.policy.parameters()) == convolutions + streams
    assert agent.policy(torch.zeros(1, 4, 84, 84, dtype=torch.uint8)).shape == (1, 2)
